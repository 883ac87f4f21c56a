"""`tilewright-runner`: time a plan on this machine's devices, appending JSON Lines."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.log import log_to_stderr
from tilewright.core.plans import read_plan
from tilewright.gpu_runner.limits import STOPPED, Limits, deadline_in, stopping_on_signals
from tilewright.gpu_runner.runner import run_plan


def _positive(text: str) -> float:
    try:
        if 0 < (number := float(text)) < 1e6:
            return number
    except ValueError:
        pass
    raise argparse.ArgumentTypeError("give a positive number")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tilewright-runner",
        description="Check and time the instances of a plan on this machine's devices. "
        "Run it again with the same output to time only what is missing.",
    )
    parser.add_argument("plan", type=Path, help="a file from `tilewright plan`")
    parser.add_argument(
        "-o", "--output", type=Path, help="JSON Lines to append to (default: PLAN.results.jsonl)"
    )
    for flag, default, what in (
        ("--timeout", Limits.timeout_s, "one instance"),
        ("--build-timeout", Limits.build_timeout_s, "one build of a kernel"),
    ):
        text = f"give up on {what} after this long (default: %(default)g)"
        parser.add_argument(flag, type=_positive, default=default, metavar="SECONDS", help=text)
    parser.add_argument(
        "--max-minutes", type=_positive, metavar="MINUTES", help="stop after this long"
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    log_to_stderr()
    arguments = _parser().parse_args(argv)
    limits = Limits(arguments.timeout, arguments.build_timeout, deadline_in(arguments.max_minutes))
    try:
        with stopping_on_signals():
            plan = read_plan(arguments.plan)
            output = arguments.output or arguments.plan.with_suffix(".results.jsonl")
            statuses = run_plan(plan, output, limits)
    except (TilewrightError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"\n{STOPPED}", file=sys.stderr)
        return 1
    counts = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    if limits.expired:
        summary = f"{counts or 'Nothing was timed'}. Time is up; the same command times any rest"
    else:
        summary = counts or "Nothing was left to time"
    print(f"{summary}. Next: tilewright import {output}", file=sys.stderr)
    return 0
