"""Every guess that the analysis makes from a name whose definition it cannot see."""

import functools
import re
from collections.abc import Callable

_KERAS_MODEL_METHODS = frozenset({"load_weights", "predict_on_batch", "train_on_batch", "summary"})
_KERAS_OPTIONS = {"compile": {"optimizer"}, "predict": {"verbose", "batch_size", "steps"}}


def looks_like_keras_model_call(method: str, keywords: set[str]) -> bool:
    """Whether only a Keras model would be called so."""
    return method in _KERAS_MODEL_METHODS or not keywords.isdisjoint(_KERAS_OPTIONS.get(method, ()))


def _having(pattern: str) -> Callable[[str], bool]:
    return functools.lru_cache(maxsize=1024)(lambda name: bool(re.search(pattern, name)))


# Methods of unknown objects. A filling one keeps its arguments; a strategy only calls the function given.
looks_like_filling = _having("^(append|add|extend|insert|update|put|push|write|set|store)")
looks_like_strategy_run = _having("^run$")
looks_like_metric_reset = _having("^reset_")

# Functions of tests. A denial is an assertion that says the opposite of its arguments.
looks_like_test = _having("^test(?!_step|_on_batch|$)")
looks_like_assertion = _having("^assert")
looks_like_none_test = _having("^assert.*(?i:none)$")
looks_like_denial = _having("^assert.*(Not|_not_|False|Empty)")
looks_like_failing = _having("^fail$")
looks_like_expecting_error = _having("^raises$|^assertRaises")

# A name for a result that is not wanted, by the customs that linters know.
looks_like_dummy = _having("^(_|unused|ignored)")

# Decorators. Tracing is `tf.function`, or a project's wrapper around it.
looks_like_tracing = _having("function$")
looks_like_dataclass = _having("dataclass")

# The customary alias of a library, where it comes through a module of the project.
looks_like_library = _having("^(tf|np|keras)$")
# Of the names that several star imports from Keras may have given, those that are plainly its own.
looks_like_keras_export = _having("^(Model|Sequential|Input|Layer)$")
# An attribute under which a built-in layer keeps a plain number, or a tuple of them.
looks_like_size = _having("^_*num_|([^_]_+(dim|size)|rate|axis|axes|strides|rank|epsilon|momentum|groups)$")
looks_like_metrics = _having("metrics$")

# Values that must stay detached: what a loss compares with, the factor of a policy gradient,
# and an earlier value of the loss, which is subtracted on purpose.
looks_like_label = _having("(?i)next|target|label|bootstrap|(^|[._])old")
looks_like_next_state = _having("next")
looks_like_advantage = _having("(?i)^(adv|advantage|baseline)s?$")
looks_like_baseline = _having("(?i)base|old|prev|before|init|ref")
# A threshold that stands for zero.
looks_like_epsilon = _having("(?i)eps|tiny|zero")

# A variable or a random tensor that is meant to learn, unlike the weight of a loss term.
looks_like_weight = _having(
    r"(?i)^(?!.*(loss|kl|class|sample|decay|reg))(.*[._])?"
    r"([wb]|w[a-z]$|weights?|kernel|bias(es)?|embeddings?|gamma|gain|log_(var|sigma)s?)\d*($|_)"
)
# A variable that a schedule may change, and that is trainable only by default.
looks_like_setting = _having("(?i)(^|[._])(hp|kl|lr|rate|anneal|warmup|epoch|counter|dropout|noise)($|_)")
# A variable that only carries a value through one pass.
looks_like_state = _having("(?i)state|noise|eps|loss|total|sum|acc|mask|buffer|^[hc]_?[0t]?$")
# Something that is kept out of training on purpose.
looks_fixed = _having(r"(?i)fixed|frozen|teacher|target|\bema|random|fourier|freq|reservoir|noise|pretrained")
