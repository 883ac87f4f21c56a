"""What is known of one kernel on one device model: its journal, and a model fitted to it."""

import datetime as dt
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilewright.core.errors import TilewrightError
from tilewright.core.files import check_format_header, stable_hash
from tilewright.core.instances import Config, Instance
from tilewright.core.ops import parse_problem
from tilewright.core.ops.named import NamedProblem
from tilewright.core.plans import Plan
from tilewright.core.status import RESULTS_VERSION, Status
from tilewright.core.targets import Target
from tilewright.gpu_runner.autotuned.calls import OTHER_DIMS
from tilewright.gpu_runner.backends.base import DeviceInfo
from tilewright.gpu_runner.journal import Row, journal_row
from tilewright.gpu_runner.timing import Outcome
from tilewright.learning.model import QUICK_EFFORT, Model, fit_model
from tilewright.learning.timings import Timing, TimingTable
from tilewright.policy.policy_file import KernelIdentity
from tilewright.tuning.cache import append_rows, read_rows

_REFIT_GROWTH = 1.4  # in the number of problems, since the last fit
_MAX_FITTED_ROWS = 3000  # the newest
_OTHER_TAGS_DISTANCE = 4.0  # in doublings of a size


class KernelHistory:
    """A kernel's timings by problem. Here every problem has `other_dims`, even if that is 1.

    With no `journal` they are kept only in memory.
    """

    def __init__(
        self,
        kernel: KernelIdentity,
        target: Target,
        journal: Path | None,
        *,
        bans_wrong: bool = True,
    ) -> None:
        self.kernel, self.target, self.journal = kernel, target, journal
        self._bans_wrong = bans_wrong
        self.timings: dict[NamedProblem, dict[Config, Timing]] = defaultdict(dict)
        # The problems that were tuned over the present list of configs, oldest first.
        self.tuned: dict[NamedProblem, None] = {}
        self._wrong: dict[object, dict[Config, str]] = defaultdict(dict)  # by the problem's tags
        self._older: list[Timing] = []  # of other versions of the kernel or of Triton
        self.list_id = stable_hash(sorted(config.key for config in kernel.configs))[:8]
        self._note = f"one of {len(kernel.configs)} configs, list {self.list_id}"
        self.unsaved_rows: list[Row] = []  # the last recorded, if the journal refused them
        self._offset = self._fitted_problems = 0
        self._has_other_dims = False
        self._current = set(kernel.configs)  # and those that a pruning function made from them
        self._prior: Model | None = None
        self._model: Model | None = None

    def refresh(self) -> None:
        """Take in the rows that any process has added to the journal."""
        if self.journal:
            rows, self._offset = read_rows(self.journal, self._offset)
            self.take_rows(rows)

    def record(
        self, problem: NamedProblem, outcomes: Mapping[Config, Outcome], device: DeviceInfo
    ) -> None:
        stored = self.stored_form(problem)
        plan = Plan(dt.datetime.now(dt.UTC).date(), self.target, (), {stored.key: self._note})
        device = replace(device, versions={self.kernel.name: self.kernel.version})
        rows = [
            journal_row(plan, device, Instance(stored, self.kernel.name, config), outcome)
            for config, outcome in outcomes.items()
        ]
        self.take_rows(rows)
        if self.journal and not append_rows(self.journal, rows):
            self.unsaved_rows = rows

    def stored_form(self, problem: NamedProblem) -> NamedProblem:
        """Leave out `other_dims` if it has always been 1, and there are other sizes."""
        if self._has_other_dims or problem.dims[OTHER_DIMS] > 1 or len(problem.sizes) == 1:
            return problem
        return problem.in_order([dim for dim in problem.dims if dim != OTHER_DIMS])

    def training_rows(self) -> list[Timing]:
        """Return the rows that a policy may learn from: none of a wrong or a removed config."""
        return [
            timing._replace(problem=stored)
            for problem, timings in self.timings.items()
            for stored in [self.stored_form(problem)]
            for config, timing in timings.items()
            if config in self._current
            and not (timing.time_us and config in self.wrong_configs(problem))
        ]

    def take_rows(self, rows: Iterable[Mapping[str, Any]]) -> None:
        for row in rows:
            with suppress(TilewrightError, LookupError, TypeError, ValueError, AttributeError):
                problem, timing = _parse_row(row)
                if row["version"] != self.kernel.version:
                    self._older.append(timing)
                    continue
                self.timings[problem][timing.config] = timing
                self._has_other_dims |= problem.dims[OTHER_DIMS] > 1
                if timing.status is Status.WRONG and self._bans_wrong:
                    self._wrong[problem.named_tags][timing.config] = str(row.get("error"))
                elif timing.time_us and row.get("notes") == self._note:
                    self.tuned[problem] = None
                    self._current.add(timing.config)

    def wrong_configs(self, problem: NamedProblem) -> Mapping[Config, str]:
        """Return, with the reasons, the configs that were wrong at any size with these tags."""
        return self._wrong.get(problem.named_tags, {})

    def times(self, problem: NamedProblem) -> dict[Config, float]:
        """Return the microseconds of each config that was tried: infinite for a failure."""
        wrong = self.wrong_configs(problem)
        return {
            config: math.inf if timing.time_us is None or config in wrong else timing.time_us
            for config, timing in self.timings.get(problem, {}).items()
        }

    def winner(self, problem: NamedProblem, allowed: Iterable[Config]) -> Config | None:
        """Return the fastest of the allowed configs that were timed; the earlier on a tie."""
        times = self.times(problem)
        timed = [config for config in allowed if times.get(config, math.inf) < math.inf]
        return min(timed, key=times.__getitem__, default=None)

    def nearest_winners(
        self, problem: NamedProblem, allowed: Collection[Config], count: int
    ) -> list[Config]:
        """Return up to `count` different winners of the problems that are most like this one."""
        winners: dict[Config, None] = {}
        for other in sorted(self.timings, key=lambda other: distance(problem, other)):
            if winner := self.winner(other, allowed):
                winners[winner] = None
            if len(winners) == count:
                break
        return list(winners)

    def predict_us(self, problem: NamedProblem, configs: Sequence[Config]) -> list[float] | None:
        """Predict each config's time, if anything has been timed. Refit as the history grows."""
        if self._older:
            self._prior, self._older = self._fit(self._older, None), []
        if len(self.timings) > _REFIT_GROWTH * self._fitted_problems:
            rows = [row for timings in self.timings.values() for row in timings.values()]
            self._model, self._fitted_problems = self._fit(rows, self._prior), len(self.timings)
        model = self._model or self._prior
        return list(model.predict_lists([problem], [configs])[0]) if model else None

    def _fit(self, rows: Sequence[Timing], prior: Model | None) -> Model | None:
        table = TimingTable.of(rows[-_MAX_FITTED_ROWS:])
        if not table.is_timed.any():
            return None
        return fit_model(table, self.target.cu_count, prior=prior, effort=QUICK_EFFORT)


def distance(problem: NamedProblem, other: NamedProblem) -> float:
    """Return the doublings that lie between two problems' sizes, and more if their tags differ."""
    sizes = dict(other.named_sizes)
    doublings = sum(abs(math.log2(size / sizes.get(dim, 1))) for dim, size in problem.named_sizes)
    return doublings + _OTHER_TAGS_DISTANCE * (problem.named_tags != other.named_tags)


def _parse_row(row: Mapping[str, Any]) -> tuple[NamedProblem, Timing]:
    """Return a row's problem and timing, or raise if it is damaged."""
    check_format_header(row, "results", RESULTS_VERSION, "The row")
    problem, status = parse_problem(row["problem"]), Status(row["status"])
    time_us = float(row["time_us"]) if status is Status.OK else None
    if not isinstance(problem, NamedProblem) or not (time_us is None or 0 < time_us < math.inf):
        raise ValueError(row)
    if OTHER_DIMS not in problem.dims:
        problem = replace(problem, named_sizes=(*problem.named_sizes, (OTHER_DIMS, 1)))
    programs = float(row.get("programs") or 0) or None
    return problem, Timing(problem, Config.of(row["config"]), time_us, status, programs)
