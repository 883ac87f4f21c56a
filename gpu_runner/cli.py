"""`tilewright-runner`: time a plan on this machine's device, appending JSON Lines."""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from gpu_runner.runner import DEFAULT_TIMEOUT_S, run_plan
from workloads.errors import TilewrightError
from workloads.plans import read_plan


def _seconds(text: str) -> float:
    if not 0 < (seconds := float(text)) < 1e6:
        raise argparse.ArgumentTypeError("give a positive number of seconds")
    return seconds


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tilewright-runner",
        description="Check and time the instances of a plan on this machine's device. "
        "Run it again with the same output to time only what is missing.",
    )
    parser.add_argument("plan", type=Path, help="a file from `tilewright plan`")
    parser.add_argument(
        "-o", "--output", type=Path, help="JSON Lines to append to (default: PLAN.results.jsonl)"
    )
    parser.add_argument(
        "--timeout",
        type=_seconds,
        default=DEFAULT_TIMEOUT_S,
        metavar="SECONDS",
        help="give up on one instance after this long (default: %(default)s)",
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        plan = read_plan(arguments.plan)
        output = arguments.output or arguments.plan.with_suffix(".results.jsonl")
        statuses: Counter[str] = run_plan(plan, output, timeout_s=arguments.timeout)
    except (TilewrightError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nStopped. The same command times the rest.", file=sys.stderr)
        return 1
    counts = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    print(
        f"{counts or 'Nothing was left to time'}. Next: tilewright import {output}", file=sys.stderr
    )
    return 0
