"""The command line."""

import gc


def main() -> None:
    # Imports make many objects and no garbage, so collecting among them only slows the start and the exit.
    gc.disable()
    from gradfix.cli.app import run

    gc.freeze()
    gc.enable()
    run()
