"""The entry point of the `tilewright` command."""

import atexit
import gc
import io
import sys

from tilewright import __version__
from tilewright.core.errors import TilewrightError
from tilewright.core.installation import require_pipeline


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a user's names may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.argv[1:2] == ["tune"]:  # the one command that tilewright-lite has
        from tilewright.tune_cli import main as tune

        raise SystemExit(tune(sys.argv[2:]))
    try:
        require_pipeline("Every command but `tilewright tune`")
    except TilewrightError as error:
        answers = {"--version": f"tilewright, version {__version__}"}
        answers |= dict.fromkeys(("-h", "--help"), f"Usage: tilewright tune --help\n\n{error}")
        if answer := answers.get(" ".join(sys.argv[1:])):
            print(answer)
            return
        raise SystemExit(f"Error: {error}") from None
    from tilewright.cli import main as commands

    atexit.register(_skip_last_collections)
    commands(prog_name="tilewright")


def _skip_last_collections() -> None:
    """They would visit all of Dagster's objects. But Triton prints a list of leaks without them."""
    if "triton" not in sys.modules:
        gc.freeze()


if __name__ == "__main__":
    main()
