"""The extension, in one real kernel."""

import textwrap
from dataclasses import dataclass
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

EXAMPLE = Path(__file__).parents[2] / "examples" / "notebook.ipynb"
START = (
    "import gradfix, keras, numpy as np, tensorflow as tf\nx, y = np.ones((4, 2), 'f'), np.ones((4, 1), 'f')"
)
LAYER = """

class Half(keras.layers.Layer):
    def build(self, shape):
        self.raw = self.add_weight(name="raw", shape=(2, 1))
        self.kernel = self.raw * 0.5  # <b>

    def call(self, inputs):
        return inputs @ self.kernel
"""
MODEL = "model = keras.Sequential([keras.Input((2,)), Half()])\nmodel.compile('sgd', 'mse')"
FIT = "model.fit(x, y, epochs=2, verbose=0)"


@dataclass
class Ran:
    name: str
    error: str | None
    outputs: list
    offer: str | None

    def shown(self, kind="text/plain"):
        return "\n".join(one.data.get(kind, "") for one in self.outputs if "data" in one)

    @property
    def printed(self):
        return "".join(one.get("text", "") for one in self.outputs)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("kernel")


@pytest.fixture(scope="module")
def kernel(folder, tmp_path_factory):
    replies = []
    client = NotebookClient(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()]),
        allow_errors=True,
        timeout=300,
        resources={"metadata": {"path": folder}},
        on_cell_executed=lambda execute_reply, **_: replies.append(execute_reply["content"]),
    )

    def run(source):
        cell = client.execute_cell(nbformat.v4.new_code_cell(textwrap.dedent(source)), 0)
        offers = [one["text"] for one in replies[-1].get("payload", ()) if one["source"] == "set_next_input"]
        name = f"In[{replies[-1]['execution_count']}]"
        return Ran(name, replies[-1].get("ename"), cell.outputs, offers[0] if offers else None)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(tmp_path_factory.mktemp("ipython")))
        patch.setenv("TF_USE_LEGACY_KERAS", "0")
        with client.setup_kernel():
            yield run


@pytest.fixture
def run(kernel):
    for source in ("%reset -f", "%reload_ext gradfix", START):
        assert kernel(source).error is None
    return kernel


def test_a_watched_cell_may_import_tensorflow_itself(kernel):
    kernel("%load_ext gradfix")
    ran = kernel("""\
        %%gradfix
        import sys
        print("tensorflow" in sys.modules)
        import tensorflow as tf
        w = tf.Variable(2.0)
        for _ in range(2):
            with tf.GradientTape() as tape:
                loss = w * w
            w.assign_sub(0.25 * tape.gradient(loss, w))
        float(w)
        """)
    assert "False" in ran.printed
    assert ran.shown().startswith("0.5\n")
    assert f"{ran.name}, line 9" in ran.shown()
    assert "Verified" in ran.shown()


def test_the_example_goes_from_a_failing_cell_to_a_model_that_trains(run):
    results = []
    for cell in nbformat.read(EXAMPLE, 4).cells:
        if cell.cell_type == "code":
            results.append(ran := run(cell.source))
            assert bool(ran.error) == ("raises-exception" in cell.metadata.get("tags", ()))
            assert not ran.offer or run(ran.offer).error is None
    _, failed, _, watched = results
    assert [one.output_type for one in failed.outputs][-2:] == ["error", "display_data"]
    assert "derived-weight" in failed.shown()
    assert f"{failed.name}, line 4" in failed.shown()
    assert "-        self.kernel = self.raw * 0.5" in failed.shown()
    assert float(watched.printed.split("loss:")[1]) < 0.01
    assert "Verified" in watched.shown("text/html")
    assert "<polyline" in watched.shown("text/html")
    assert "No lost gradients" in run("%gradfix").shown()


def test_a_repair_in_an_earlier_cell_says_what_to_run_again(run):
    layer, model, _ = run(LAYER), run(MODEL), run("runs = []")
    failed = run(f"runs.append(1)\n{FIT}")
    assert f"{layer.name}, line 6" in failed.shown()
    assert "# &lt;b&gt;" in failed.shown("text/html")
    assert run("runs").shown() == "[1]"
    assert run("unknown_name").shown() == ""

    offered = run("%gradfix fix")
    assert f"and then {model.name}, {failed.name} again" in offered.shown()
    repaired = run(offered.offer)
    assert f"changed since, as {repaired.name}. Run {model.name}" in run(FIT).shown()
    run(MODEL)
    assert run(FIT).error is None
    assert "No lost gradients" in run("%gradfix").shown()
    assert run("%gradfix fix").offer is None


def test_check_works_after_a_traceback(run, folder):
    (folder / "long.py").write_text(f"import keras\n{LAYER}" + "names = [a, b, c]\n" * 100)
    assert run("\n" * 200 + "[x, y, np.ones(-1)]").error == "ValueError"
    assert run("[one.rule for one in gradfix.check('long.py').findings]").shown() == "['derived-weight']"


def test_an_error_in_a_watched_cell_fails_it_and_is_explained(run):
    run("""\
        import functools
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        steps = eval("[tf.floor]")
        def loss(y_true, y_pred):
            return functools.reduce(lambda value, step: step(value), steps, y_pred)
        """)
    train = f"model.compile('sgd', loss)\n{FIT}"
    assert "%%gradfix --trace" in run(train).shown()
    traced = run(f"%%gradfix --trace\n{train}")
    assert traced.error == "ValueError"
    assert "non-differentiable-op" in traced.shown()
    assert "step(value)" in traced.shown("text/html")


def test_a_cut_that_raises_in_a_graph_is_explained_and_repaired(run):
    failed = run("""\
        %%gradfix
        def loss(y_true, y_pred):
            return np.mean(np.square(y_true - y_pred))
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        model.compile("sgd", loss)
        model.fit(x, y, epochs=2, verbose=0)
        """)
    assert f"numpy-in-tape at {failed.name}, line 3" in failed.shown()
    assert "Verified" in run(run("%gradfix fix").offer).shown()


def test_a_cut_that_shows_only_on_the_last_step_is_found(run):
    layer = run(LAYER)
    watched = run("""\
        %%gradfix
        half = Half()
        for _ in range(2):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(half(x))
            tape.gradient(loss, half.trainable_weights)
        """)
    assert f"{layer.name}, line 6" in watched.shown()
    assert "Failed" in watched.shown()


def test_a_weight_that_each_step_makes_from_a_constant_is_found(run):
    layer = run("""\
        class Shifted(tf.Module):
            def __call__(self, inputs):
                self.bias = tf.Variable(tf.zeros(2))
                return inputs + self.bias
        """)
    watched = run("""\
        %%gradfix
        model = Shifted()
        for _ in range(3):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(model(x))
            model.bias.assign_sub(0.1 * tape.gradient(loss, model.trainable_variables)[0])
        """)
    assert f"{layer.name}, line 3" in watched.shown()
    assert "error[recreated-weight]" in watched.shown()


def test_a_fault_in_an_imported_module_is_named_and_left_on_disk(run, folder):
    (folder / "halves.py").write_text(text := f"import keras\n{LAYER}")
    run(f"from halves import Half\n{MODEL}")
    assert "halves.py:7" in run(FIT).shown()
    offered = run("%gradfix fix")
    assert "Make the change in halves.py" in offered.shown()
    assert (offered.offer, (folder / "halves.py").read_text()) == (None, text)
    run("import sys; del sys.modules['halves']")


def test_wrong_words_get_usage_and_unloading_removes_the_hook(run):
    assert "`%gradfix fix`" in run("%gradfix repair").printed
    assert "--verbose" in run("%%gradfix --verbose\npass").printed
    run("%unload_ext gradfix")
    run(LAYER), run(MODEL)
    assert run(FIT).shown() == ""
