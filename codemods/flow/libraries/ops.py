"""What each library function does to a gradient. A new op is one word or one row here."""

from __future__ import annotations

import functools
from typing import ClassVar

from gradfix.codemods.flow.constants import Constants
from gradfix.codemods.syntax import names


class Does(Constants):
    DIFFERENTIABLE: ClassVar[Does]
    SEVERAL: ClassVar[Does]  # Differentiable, and returns several tensors.
    NON_DIFFERENTIABLE: ClassVar[Does]
    FRESH: ClassVar[Does]  # A new tensor that takes only a shape or a dtype from its arguments.
    RANDOM: ClassVar[Does]
    METADATA: ClassVar[Does]  # No tensor, and no gradient.
    STOP: ClassVar[Does]
    UNKNOWN: ClassVar[Does]  # May return an argument, or an object that reads it later.


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ROUNDING = "a straight-through estimate, `x + tf.stop_gradient(tf.{}(x) - x)`"
_THRESHOLD = "a steep sigmoid, `tf.sigmoid((a - b) / temperature)`"
_SOFT_INDEX = "`tf.nn.softmax`, and weight by the probabilities in place of picking an index"
_SOFT_COUNT = "a sum of sigmoids or Gaussian kernels, which counts softly"
_PROBABILITIES = "a loss on the probabilities, such as cross-entropy"
_PICKING = "`tf.gather`, with indices that are worked out on the side"
_SAMPLING = "a Gumbel-softmax sample, or the sample's log-probability as a policy-gradient loss"
_COLOURS = "arithmetic on the channels, such as a product with a 3 by 3 colour matrix"
_CONTRAST = "`(x - mean) * factor + mean`, with the mean of each channel"
_ADJUSTING = ("adjust", "random", "stateless_random")

# Ops that give no gradient, each with its usual smooth stand-in. A full name holds for that library alone.
STAND_INS = {
    **{op: _ROUNDING.format(op) for op in ("round", "floor")},
    **{op: _ROUNDING.format(f"math.{op}") for op in ("ceil", "rint")},
    **dict.fromkeys(("floordiv", "floor_divide", "//"), "true division, `/`"),
    "sign": "`tf.tanh(x / temperature)`",
    **dict.fromkeys(("argmax", "argmin", "top_k indices"), _SOFT_INDEX),
    "argsort": "`tf.sort` or `tf.math.top_k(...).values`, which keep the gradient of the values",
    **dict.fromkeys(("greater", "greater_equal", "less", "less_equal", "comparison"), _THRESHOLD),
    **dict.fromkeys(("equal", "not_equal"), "a distance, such as `tf.square(a - b)`"),
    **dict.fromkeys(("histogram_fixed_width", "histogram_fixed_width_bins"), _SOFT_COUNT),
    **dict.fromkeys(("count_nonzero", "bincount", "searchsorted"), _SOFT_COUNT),
    **dict.fromkeys(("confusion_matrix", "in_top_k", "binary_accuracy"), _PROBABILITIES),
    **{f"{way}categorical_accuracy": _PROBABILITIES for way in ("", "sparse_", "top_k_", "sparse_top_k_")},
    **dict.fromkeys(("categorical", "stateless_categorical"), _SAMPLING),
    **{f"{way}_jpeg_quality": "a blur, or added noise" for way in _ADJUSTING},
    **{f"{way}_{what}": _COLOURS for way in _ADJUSTING for what in ("hue", "saturation")},
    "hsv_to_rgb": _COLOURS,
    **{f"tf.image.{way}_contrast": _CONTRAST for way in _ADJUSTING},
    "area resize": "`tf.nn.avg_pool2d`, or bilinear resizing with `antialias=True`",
    **dict.fromkeys(("one_hot", "multi_hot", "to_categorical"), "the probabilities, from `tf.nn.softmax`"),
    **dict.fromkeys(("tf.unique", "tf.unique_with_counts", "keras.ops.unique"), _PICKING),
    **dict.fromkeys(("tf.random.shuffle", "keras.ops.nonzero"), _PICKING),
    **dict.fromkeys(("ctc_decode", "ctc_greedy_decoder", "ctc_beam_search_decoder"), "`tf.nn.ctc_loss`"),
    **dict.fromkeys(("tf.linalg.lu", "keras.ops.lu_factor"), "`tf.linalg.solve` or `tf.linalg.qr`"),
    "matrix_rank": "the sum of the singular values",
    "integer cast": "the float value, or " + _ROUNDING.format("round"),
}
# The stepped outputs of ops whose other outputs are differentiable, and what to call them.
INDEX_OUTPUTS: dict[tuple[str, object], str] = {
    (op, output): "top_k indices"
    for op in ("tf.math.top_k", "tf.nn.top_k", "keras.ops.top_k")
    for output in ("indices", ("item", 1))
}
INDEX_OUTPUTS["keras.ops.histogram", ("item", 0)] = "keras.ops.histogram"
# Other spellings of the same ops, and ops with the same stand-in.
SAME_OP = {
    **dict.fromkeys(("around", "trunc", "fix"), "round"),
    **dict.fromkeys(("nanargmax", "nanargmin", "argpartition"), "argmax"),
    **dict.fromkeys(("logical_and", "logical_or", "logical_xor", "logical_not", "heaviside"), "comparison"),
    **dict.fromkeys(("reduce_all", "reduce_any", "keras.ops.all", "keras.ops.any", "signbit"), "comparison"),
    **dict.fromkeys(("isclose", "isin"), "equal"),
    "zero_fraction": "count_nonzero",
    "int": "integer cast",
    "histogram": "histogram_fixed_width",
    "digitize": "searchsorted",
}

SELECTS = _words("tf.where tf.where_v2 keras.ops.where keras.backend.switch")
# Whether the test is true of a NaN.
NAN_TESTS = {
    **dict.fromkeys(("tf.math.is_nan", "tf.is_nan", "keras.ops.isnan", "np.isnan"), True),
    **dict.fromkeys(("tf.math.is_finite", "tf.is_finite", "keras.ops.isfinite", "np.isfinite"), False),
}
# These only multiply or call what they are given.
KEEPS_TENSORS = _words("np.vectorize math.prod")
# Their functions turn a tensor into an array.
BUILT_ON_NUMPY = (
    *("keras.utils.img_to_array", "keras.preprocessing.image.img_to_array", "statistics.fmean"),
    *("sklearn.metrics.", "sklearn.preprocessing.", "cv2.", "skimage.", "librosa.", "PIL.Image."),
)

_FRESH = _words("zeros ones eye zeros_like ones_like empty empty_like arange sequence_mask")
_METADATA = _words(
    """shape shape_n size rank ndim int_shape dtype is_tensor is_keras_tensor executing_eagerly print floatx
    epsilon TensorShape TensorSpec as_dtype name_scope device control_dependencies get_static_value
    isscalar result_type finfo iinfo is_nan is_inf is_finite isnan isinf isfinite allclose array_equal
    isneginf isposinf isreal is_non_decreasing is_strictly_increasing
    image_data_format learning_phase set_seed seed set_random_seed count_params save savez savetxt"""
)
_SEVERAL = _words(
    """split unstack moments weighted_moments top_k meshgrid svd qr eigh eig slogdet histogram normalize
    dynamic_partition image_gradients broadcast_arrays max_pool_with_argmax
    sufficient_statistics normalize_moments fused_batch_norm normalize_batch_in_training identity_n"""
)
_RANDOM = _words("uniform normal truncated_normal random_normal random_uniform shuffle randint")
# These may hand an argument back untouched, so running one outside a tape proves nothing.
_MAY_RETURN_ARGUMENT = _words(
    """get serialize deserialize linear tuple group to_dense cast_to_floatx in_train_phase saturate_cast
    convert_image_dtype dropout real conj to_float scale_regularization_loss ensure_shape get_variable
    array asarray conjugate random_flip_up_down random_flip_left_right stateless_random_flip_up_down
    stateless_random_flip_left_right"""
)
_OP_NAMESPACES = _words(
    """tf tf.math tf.nn tf.linalg tf.image tf.signal tf.sparse tf.random tf.experimental.numpy tf.raw_ops
    tf.math.special keras.ops keras.ops.nn keras.ops.numpy keras.ops.linalg keras.ops.image keras.backend
    keras.losses keras.metrics keras.activations keras.layers keras.random"""
)

# Layers of Keras that own no trainable weight, by the start of their names.
WEIGHTLESS_LAYERS = tuple(
    """Activation ActivityReg Add AlphaDropout Average AvgPool CenterCrop Concatenate Cropping Dot Dropout
    ELU Flatten Gaussian Global Identity Input Lambda LeakyReLU Masking Max Minimum Multiply Normalization
    Permute Random ReLU RepeatVector Rescaling Reshape Resizing Softmax SpatialDropout Subtract Text
    ThresholdedReLU UnitNorm UpSampling ZeroPadding Attention String Integer Category Hash Discret
    Adaptive AugMix AutoContrast ContrastLimited CutMix Equalization MelSpectrogram MixUp Mosaic Pipeline
    RandAugment Solarization StackedRNNCells SpectralNormalization""".split()
)

# Their slope may be infinite where their value is not.
STEEP = _words("sqrt norm global_norm std reduce_std acos asin arccos arcsin atan2 arctan2 hypot")
# Stepped ops whose backward pass is known not to raise.
GIVE_NONE = _words(
    """argmax argmin round floor ceil sign one_hot categorical comparison // greater greater_equal less
    less_equal equal not_equal logical_and logical_or logical_not"""
) | {"integer cast", "top_k indices"}
# What a safe fix may send a gradient through. Any other op may raise in the backward pass.
_SURE = STEEP | _words(
    """Add Sub Mult Div Pow MatMult USub UAdd subscript row sum gradient model output loss compute_loss T
    add subtract multiply divide truediv divide_no_nan negative reciprocal abs absolute square pow power rsqrt
    exp expm1 log log1p sin cos tan sinh cosh tanh asinh atan erf maximum minimum squared_difference add_n
    scalar_mul clip clip_by_value where cast identity convert_to_tensor read_value value ensure_shape
    reduce_sum reduce_mean reduce_max reduce_min reduce_prod reduce_logsumexp reduce_variance mean max min
    logsumexp cumsum moments matmul matvec tensordot einsum dot outer trace transpose matrix_transpose diag
    diag_part band_part inv solve reshape squeeze expand_dims concat concatenate stack unstack split tile
    repeat pad slice gather gather_nd boolean_mask reverse roll broadcast_to embedding_lookup batch_dot
    relu relu6 leaky_relu elu selu gelu silu swish sigmoid log_sigmoid softplus softsign softmax log_softmax
    l2_normalize l2_loss bias_add dropout conv1d conv2d conv3d conv2d_transpose depthwise_conv2d avg_pool
    avg_pool2d max_pool max_pool2d batch_normalization total_variation compute_average_loss
    sigmoid_cross_entropy_with_logits softmax_cross_entropy_with_logits
    sparse_softmax_cross_entropy_with_logits constant regularizer extreme part state map_fn
    ravel flatten astype copy item var Mod mod floormod"""
)
_SURE_LAYERS = tuple(
    _words(
        """Activation Add Average AvgPool Concatenate Cropping Dot Dropout ELU Flatten Gaussian Global
        Identity LeakyReLU Masking Max Multiply Normalization Permute ReLU RepeatVector Rescaling Reshape
        Softmax SpatialDropout Subtract UpSampling ZeroPadding Attention"""
    )
)


def has_gradient(op: str) -> bool:
    """Whether the op of a node is known to have one."""
    space, _, short = op.rpartition(".")
    if space == "keras.layers" and short[:1].isupper():
        return not is_weightless(short) or short.startswith(_SURE_LAYERS)
    return space == "keras.losses" or (short in _SURE and space not in ("tf.sparse", "tf.raw_ops"))


@functools.lru_cache(maxsize=512)
def is_weightless(layer: str) -> bool:
    return layer.startswith(WEIGHTLESS_LAYERS) and layer != "AdditiveAttention"


def stand_in(op: str) -> str | None:
    short = names.last(op)
    return STAND_INS.get(op) or STAND_INS.get(SAME_OP.get(op) or SAME_OP.get(short, short))


@functools.lru_cache(maxsize=4096)
def does(name: str) -> Does:
    """What the TensorFlow, Keras, NumPy or SciPy function with this canonical name does."""
    space, _, short = name.rpartition(".")
    if short == "stop_gradient":
        return Does.STOP
    if short in _METADATA or short.startswith("assert_") or space in ("tf.summary", "np.testing"):
        return Does.METADATA
    if short in _FRESH:
        return Does.FRESH
    if name in ("tf.random.shuffle", "keras.utils.to_categorical"):
        return Does.NON_DIFFERENTIABLE
    if space == "np.random" or (short in _RANDOM and "random" in name):
        return Does.RANDOM
    if names.root(name) in ("np", "scipy", "math") or name.startswith(BUILT_ON_NUMPY):
        return Does.NON_DIFFERENTIABLE if stand_in(name) else Does.DIFFERENTIABLE
    if short in names.LOSS_ABBREVIATIONS:
        return Does.DIFFERENTIABLE
    if space not in _OP_NAMESPACES or not short[:1].islower() or short in _MAY_RETURN_ARGUMENT:
        return Does.UNKNOWN
    if short in _SEVERAL:
        return Does.SEVERAL
    return Does.NON_DIFFERENTIABLE if stand_in(name) else Does.DIFFERENTIABLE
