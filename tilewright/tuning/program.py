"""Runs an unchanged program so that its kernels are tuned, and writes their policy file."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tilewright.core.errors import TilewrightError
from tilewright.core.ops.named import NamedProblem
from tilewright.learning.model import GUIDE_EFFORT, QUICK_EFFORT, Model, fit_model
from tilewright.learning.timings import Timing, TimingTable
from tilewright.policy.policy_file import PolicyEntry, existing_entries, update_policy_file
from tilewright.tuning import settings
from tilewright.tuning.fitting import distill_policy_set
from tilewright.tuning.history import KernelHistory
from tilewright.tuning.program_log import TunedKernel, read_log

_STARTUP_FOLDER = Path(__file__).with_name("startup")
_ROWS_FOR_FULL_EFFORT = 2000


class Gain(NamedTuple):
    """How many times faster the winners are than the best single config: a geomean over sizes."""

    ratio: float
    is_measured: bool  # if not, some of that config's times are the model's


class KernelSummary(NamedTuple):
    tuned: TunedKernel
    gain: Gain | None = None
    entry: PolicyEntry | None = None


def tune_program(command: Sequence[str], out: Path) -> tuple[int, list[KernelSummary]]:
    """Return the program's exit status and its kernels. Even if it fails, their timings count."""
    existing_entries(out)
    folder = next(parent for parent in out.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise TilewrightError(f"Cannot write {out}. Name another file with --out.")
    with tempfile.TemporaryDirectory(prefix="tilewright-") as scratch:
        log_file = Path(scratch) / "kernels.jsonl"
        paths = filter(None, (str(_STARTUP_FOLDER), os.environ.get("PYTHONPATH")))
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(paths),
            settings.PROGRAM_LOG: str(log_file),
            settings.TIMING: _timing_mode(),
        }
        status = _run(command, environment)
        summaries = [_summarise(tuned) for tuned in read_log(log_file)]
    if entries := [summary.entry for summary in summaries if summary.entry]:
        update_policy_file(out, entries)
    return status, summaries


def _timing_mode() -> str:
    mode = settings.timing_mode(settings.TimingMode.AUTO)
    return settings.TimingMode.AUTO if mode is settings.TimingMode.NEVER else mode


def _run(command: Sequence[str], environment: dict[str, str]) -> int:
    """Run the program to its end, and return its status as a shell would."""
    try:
        process = subprocess.Popen(command, env=environment)
    except OSError as error:
        raise TilewrightError(f"Cannot run {command[0]}: {error.strerror}.") from error
    # A terminal sends Ctrl-C to the program too, and what was tuned until then is worth keeping.
    earlier = {
        signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN),
        signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: process.terminate()),
    }
    try:
        status = process.wait()
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status


def _summarise(tuned: TunedKernel) -> KernelSummary:
    if not tuned.journal:
        return KernelSummary(tuned)
    history = KernelHistory(tuned.kernel, tuned.target, tuned.journal)
    history.refresh()
    history.take_rows(tuned.unsaved_rows)
    timings = history.training_rows()
    if not any(timing.time_us for timing in timings):
        return KernelSummary(tuned)
    effort = min(1.0, max(GUIDE_EFFORT, len(timings) / _ROWS_FOR_FULL_EFFORT))
    problems = {timing.problem for timing in timings}
    if len(problems) == len({problem.variant for problem in problems}):  # each policy is one winner
        effort = QUICK_EFFORT
    model = fit_model(TimingTable.of(timings), tuned.target.cu_count, effort=effort)
    kernel = tuned.kernel
    policy_set = distill_policy_set(
        model, timings, tuned.target, kernel.name, kernel.version, effort
    )
    seen = [history.stored_form(p) for p in history.tuned if p.key in tuned.problems]
    gain = gain_over_one_config(model, timings, seen or map(history.stored_form, history.tuned))
    return KernelSummary(tuned, gain, PolicyEntry(kernel, policy_set))


def gain_over_one_config(
    model: Model, timings: Sequence[Timing], problems: Iterable[NamedProblem]
) -> Gain | None:
    """Compare each problem's winner with the one config that would serve them all best."""
    rows = {problem: row for row, problem in enumerate(problems)}
    configs = list(dict.fromkeys(timing.config for timing in timings if timing.time_us))
    columns = {config: column for column, config in enumerate(configs)}
    measured = np.full((len(rows), len(configs)), np.nan)
    for timing in timings:
        if timing.problem in rows and timing.config in columns:
            measured[rows[timing.problem], columns[timing.config]] = timing.time_us or np.inf
    predicted = np.array(model.predict_lists(list(rows), [configs] * len(rows)))
    ratios = []
    for times, estimates in zip(measured, predicted, strict=True):
        if (is_timed := np.isfinite(times)).any():
            best, scale = times[is_timed].min(), np.median(times[is_timed] / estimates[is_timed])
            ratios.append(
                np.where(np.isnan(times), np.maximum(estimates * scale, best), times) / best
            )
    if not ratios or not np.isfinite((logs := np.log(ratios).mean(axis=0)).min()):
        return None
    return Gain(float(np.exp(logs.min())), not np.isnan(measured[:, logs.argmin()]).any())
