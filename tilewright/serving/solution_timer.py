"""Finds the fastest solutions of hipBLASLt or cuBLASLt on this machine, with no warehouse."""

import datetime as dt
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config, Instance
from tilewright.core.ops.gemm import Gemm
from tilewright.core.plans import Plan
from tilewright.core.solutions import FIRST_CHOICE, SOLUTION_FAMILIES
from tilewright.core.status import Status
from tilewright.core.targets import target_of_device
from tilewright.gpu_runner.devices import local_gpu
from tilewright.gpu_runner.family_registry import FamilyRegistry
from tilewright.gpu_runner.journal import JournalTail
from tilewright.gpu_runner.runner import run_plan
from tilewright.tuning.rounds import run_rounds
from tilewright.tuning.rows import Row

_REPEATS = 2  # of the comparison that follows the search

ConfigTimes = Mapping[Config, float]


class SolutionTimer:
    """Times the solutions of this machine's library through the runner."""

    def __init__(self) -> None:
        if isinstance(device := local_gpu(), list):
            raise TilewrightError(" ".join(["Timing a library's solutions needs a GPU.", *device]))
        self._families = FamilyRegistry(None)
        self.family = self._families[SOLUTION_FAMILIES[device.backend]]
        self.target = target_of_device(device.name, device.arch, device.cu_count)
        self.version = device.versions[self.family.name]

    def configs(self, problem: Gemm) -> list[Config]:
        return self.family.configs(problem, self.target)

    def search(
        self, problems: Sequence[Gemm], journal: Path, budget: int | None = None
    ) -> dict[Gemm, Config]:
        """Return each problem's fastest solution. What `journal` holds is not timed again.

        Every solution is timed, unless they are more than `budget`. Then the sampler chooses.
        """
        keys = {problem.key for problem in problems}
        known = [row for row in self._rows(journal) if row["problem"] in keys]
        listed = [Instance(p, self.family.name, c) for p in problems for c in self.configs(p)]
        if budget is None or len(listed) <= budget:
            done = {Instance.from_json(row) for row in known}
            rows = self._measure([instance for instance in listed if instance not in done], journal)
        else:
            rows = run_rounds(
                [self.family],
                dict.fromkeys(problems, 1.0),
                self.target,
                budget - len(known),
                lambda round_: self._measure(list(round_.instances), journal),
                known=known,
                audit=False,
            )
        times = _median_times([*known, *rows])
        return {
            p: min(times[p.key], key=times[p.key].__getitem__) for p in problems if p.key in times
        }

    def compare(self, contenders: Mapping[Gemm, Iterable[Config]]) -> dict[Gemm, ConfigTimes]:
        """Time configs afresh beside the first choice, since the best of many was partly lucky."""
        instances = [
            Instance(problem, self.family.name, config)
            for problem, configs in contenders.items()
            for config in dict.fromkeys([FIRST_CHOICE, *configs])
        ]
        with tempfile.TemporaryDirectory() as folder:
            journals = (Path(folder, f"{repeat}.jsonl") for repeat in range(_REPEATS))
            times = _median_times(
                row for path in journals for row in self._measure(instances, path)
            )
        return {p: times[p.key] for p in contenders if FIRST_CHOICE in times.get(p.key, ())}

    def _measure(self, instances: Sequence[Instance], journal: Path) -> list[Row]:
        before = len(self._rows(journal))
        if instances:
            plan = Plan(dt.date.today(), self.target, tuple(instances))
            run_plan(plan, journal, families=self._families)
        return self._rows(journal)[before:]

    def _rows(self, journal: Path) -> list[Row]:
        build = self.version, self.target.name
        return [r for r in JournalTail(journal).new_rows() if (r["version"], r["target"]) == build]


def _median_times(rows: Iterable[Row]) -> dict[str, ConfigTimes]:
    """Return the median of each instance's samples, by problem key. One wrong result bars it."""
    samples: dict[tuple[str, Config], list[float]] = defaultdict(list)
    failed = set()
    for row in rows:
        instance = row["problem"], Config.of(row["config"])
        if row["status"] == Status.OK:
            samples[instance] += row["samples_us"]
        else:
            failed.add(instance)
    times: dict[str, dict[Config, float]] = defaultdict(dict)
    for (problem, config), values in samples.items():
        if (problem, config) not in failed:
            times[problem][config] = statistics.median(values)
    return dict(times)
