"""The script that the user's interpreter runs. It loads the probe by path: gradfix need not be installed."""

import importlib
import importlib.util
import os
import sys

if __name__ == "__main__":
    folder = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != folder]
    spec = importlib.util.spec_from_file_location(
        "_gradfix_probe", os.path.join(folder, "__init__.py"), submodule_search_locations=[folder]
    )
    assert spec is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    importlib.import_module("_gradfix_probe.server").serve(
        forks=sys.argv[1] == "fork", libraries=sys.argv[2:]
    )
