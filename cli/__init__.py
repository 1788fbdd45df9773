"""The command line."""

import gc


def main() -> None:
    # Imports make many objects and no garbage, so collecting among them only slows the start and the exit.
    gc.disable()
    from gradfix.cli.start import run

    try:
        run()
    finally:
        gc.freeze()
