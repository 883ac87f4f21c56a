"""Fits a prior for `tilewright.tune` from the cache's older timings of a kernel."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from tilewright.core.errors import TilewrightError
from tilewright.core.files import check_format_header
from tilewright.core.log import log
from tilewright.core.ops import parse_problem
from tilewright.core.ops.named import NamedProblem
from tilewright.core.status import RESULTS_VERSION, Status
from tilewright.core.targets import Target, find_target, sister_targets
from tilewright.gpu_runner.autotuned.calls import OTHER_DIMS
from tilewright.learning.model import GUIDE_EFFORT, Model, fit_model
from tilewright.learning.timings import Timing, TimingTable
from tilewright.policy.policy_file import KernelIdentity
from tilewright.tuning.cache import cache_folder, function_journal, journal_path, read_rows
from tilewright.tuning.rows import row_config

_MIN_ROWS, _MAX_ROWS = 100, 4000  # with fewer, a prior would cut exploration for nothing


def fit_prior(
    kernel: KernelIdentity, dims: Sequence[str], target: Target, version: str
) -> Model | None:
    """Fit the rows of other versions on this device model, or else those of its nearest sister."""
    for source in (target, *sister_targets(target, _cached_targets())):
        current = version if source == target else None
        timings = list(_timings(kernel, dims, source, current))[-_MAX_ROWS:]
        if len(timings) >= _MIN_ROWS:
            log.info(f"{kernel.name} starts from {len(timings):,} older timings on {source.name}.")
            return fit_model(TimingTable.of(timings), source.cu_count, effort=GUIDE_EFFORT)
    return None


def _cached_targets() -> Iterator[Target]:
    for folder in sorted(cache_folder().glob("*")):
        with suppress(TilewrightError):
            yield find_target(folder.name)


def _timings(
    kernel: KernelIdentity, dims: Sequence[str], source: Target, current: str | None
) -> Iterator[Timing]:
    """Yield the times of other versions than `current`, less those of the sizes to be scored on."""
    for path in (journal_path(kernel, source), function_journal(kernel, source)):
        for row in read_rows(path)[0]:
            with suppress(TilewrightError, LookupError, TypeError, ValueError, AttributeError):
                check_format_header(row, "results", RESULTS_VERSION, path)
                problem = parse_problem(row["problem"])
                assert isinstance(problem, NamedProblem)
                sizes = {OTHER_DIMS: 1, **problem.dims}
                problem = replace(problem, named_sizes=tuple((d, sizes.pop(d)) for d in dims))
                is_old = row["version"] != current and row["status"] == Status.OK
                is_same_call = sizes in ({}, {OTHER_DIMS: 1})
                if is_old and is_same_call and not problem.is_audit and row["time_us"] > 0:
                    time_us, programs = float(row["time_us"]), row.get("programs")
                    yield Timing(problem, row_config(row), time_us, programs=programs)
