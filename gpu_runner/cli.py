"""The `tilewright-runner` command, which times a plan on this machine's devices."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.log import log_to_stderr
from tilewright.core.plans import read_plan
from tilewright.gpu_runner.runner import run_plan
from tilewright.gpu_runner.timeouts import (
    STOPPED_MESSAGE,
    Timeouts,
    deadline_in,
    sigterm_as_interrupt,
)


def _positive_number(text: str) -> float:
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
    for flag, default, subject in (
        ("--timeout", Timeouts.timeout_s, "one instance"),
        ("--build-timeout", Timeouts.build_timeout_s, "one build of a kernel"),
    ):
        text = f"give up on {subject} after this long (default: %(default)g)"
        parser.add_argument(
            flag, type=_positive_number, default=default, metavar="SECONDS", help=text
        )
    parser.add_argument(
        "--max-minutes", type=_positive_number, metavar="MINUTES", help="stop after this long"
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    log_to_stderr()
    arguments = _parser().parse_args(argv)
    timeouts = Timeouts(
        arguments.timeout, arguments.build_timeout, deadline_in(arguments.max_minutes)
    )
    try:
        with sigterm_as_interrupt():
            plan = read_plan(arguments.plan)
            output = arguments.output or arguments.plan.with_suffix(".results.jsonl")
            statuses = run_plan(plan, output, timeouts)
    except (TilewrightError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"\n{STOPPED_MESSAGE}", file=sys.stderr)
        return 1
    counts = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    if timeouts.expired:
        summary = f"{counts or 'Nothing was timed'}. Time is up; the same command times any rest"
    else:
        summary = counts or "Nothing was left to time"
    print(f"{summary}. Next: tilewright import {output}", file=sys.stderr)
    return 0
