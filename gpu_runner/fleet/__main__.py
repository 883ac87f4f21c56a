"""`python -m gpu_runner.fleet`: runs `tilewright worker` with only the runner's packages."""

import argparse
import sys

from tilewright.core.errors import TilewrightError
from tilewright.core.log import log_to_stderr
from tilewright.gpu_runner.fleet.service import run_worker


def main() -> int:
    log_to_stderr()
    parser = argparse.ArgumentParser(
        prog="python -m gpu_runner.fleet",
        description="Time what is sent to a target's queue, on all of this host's devices. "
        "The broker's URL comes from $TILEWRIGHT_BROKER_URL.",
    )
    parser.add_argument("--target", help="the queue to join (default: this machine's device)")
    try:
        run_worker(parser.parse_args().target)
    except (TilewrightError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
