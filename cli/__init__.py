"""The command line."""


def main() -> None:
    from gradfix.cli.app import run

    run()
