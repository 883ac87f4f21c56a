"""The `tilewright tune` command. It uses argparse, since `tilewright-lite` has no click."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tilewright.core.errors import TilewrightError
from tilewright.core.files import explain_os_errors
from tilewright.core.log import format_table, log, log_to_stderr
from tilewright.policy.policy_file import PROGRAM_POLICY_FILE
from tilewright.serving import command as serving

if TYPE_CHECKING:
    from tilewright.tuning.program import KernelSummary

DESCRIPTION = """\
Run a program, tune its autotuned Triton kernels, and write their policy file.

As in `tilewright tune -- python train.py`. The program needs no change, and its child processes
are tuned too. `tilewright.patch()` then uses the file. The exit status is the program's.

Or, as in `tilewright tune --serving vllm MODEL`, write the tuned files that a model's server reads.
"""

_COLUMNS = ("kernel", "sizes seen", "timings spent", "gain over the best single config")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tilewright tune",
        description=DESCRIPTION,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="PATH",
        help=f"The policy file. Its other entries are kept. [default: {PROGRAM_POLICY_FILE}] "
        "With --serving, a folder. [default: tuned-SERVER]",
    )
    parser.add_argument(
        "command", nargs="*", metavar="COMMAND", help="The program, after `--`, or the model."
    )
    serving.add_arguments(parser)
    return parser


def main(argv: Sequence[str]) -> int:
    """Run the command, and return its exit status."""
    parser, split = build_parser(), [*argv, "--"].index("--")
    arguments, unknown = parser.parse_known_intermixed_args(argv[:split])
    if unknown:
        hint = "" if arguments.serving or "--" in argv else ". Put `--` before a program"
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
    arguments.command += argv[split + 1 :]  # argparse would drop a `--` of the program's own
    log_to_stderr()
    try:
        with explain_os_errors(Path.cwd()):
            if arguments.serving:
                return serving.tune_serving(arguments)
            serving.refuse_serving_flags(arguments)
            if not arguments.command:
                parser.error("give the program to run, as in `tilewright tune -- python train.py`")
            return _tune_program(arguments.command, arguments.out or Path(PROGRAM_POLICY_FILE))
    except TilewrightError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1


def _tune_program(command: Sequence[str], out: Path) -> int:
    from tilewright.tuning.program import tune_program

    out = out / PROGRAM_POLICY_FILE if out.is_dir() else out
    status, summaries = tune_program(command, out)
    if status:
        log.warning(f"{command[0]} ended with status {status}.")
    if any(summary.entry for summary in summaries):
        log.info(
            f"Wrote {out}. `triton.autotune` kernels use it after tilewright.patch({str(out)!r})."
        )
    elif summaries:
        log.info("No policy file was written, since nothing was timed on a GPU.")
    else:
        log.warning("The program launched no autotuned kernel with a choice of configs.")
        return status
    print(format_table(_COLUMNS, _summary_rows(summaries), text_columns=(0, 3)))
    return status


def _summary_rows(summaries: Sequence["KernelSummary"]) -> Iterator[Sequence[str]]:
    has_many_targets = len({summary.tuned.target for summary in summaries}) > 1
    for tuned, gain, _ in summaries:
        name = tuned.kernel.name + (f" on {tuned.target.name}" if has_many_targets else "")
        text = f"{'' if gain.is_measured else 'about '}{gain.ratio:.2f}x" if gain else "-"
        if tuned.wrong_configs:
            text += f" (wrong configs: {tuned.wrong_configs})"
        yield name, f"{len(tuned.problems):,}", f"{tuned.timings:,}", text
