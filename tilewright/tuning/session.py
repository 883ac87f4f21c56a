"""Times a Python function's configs round after round, with the runner's supervised processes.

A run of the pipeline starts its processes for each plan. Here they are kept, because importing
torch and loading the kernels takes longer than a round does.
"""

import datetime as dt
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import torch

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config, Instance
from tilewright.core.log import Progress, log
from tilewright.core.plans import Plan
from tilewright.core.status import Status
from tilewright.core.targets import Target, target_of_device, usable_cores
from tilewright.gpu_runner.autotuned.builds import MAX_COMPILERS, start_compilers
from tilewright.gpu_runner.autotuned.inspector import Inspector
from tilewright.gpu_runner.autotuned.provider import TorchProvider
from tilewright.gpu_runner.backends.base import DeviceInfo
from tilewright.gpu_runner.family_registry import FamilyRegistry
from tilewright.gpu_runner.journal import Journal, JournalTail, open_journal
from tilewright.gpu_runner.processes.compile_pool import CompilePool
from tilewright.gpu_runner.runner import time_plan
from tilewright.gpu_runner.supervision.device_process import (
    BackendOpener,
    DeviceProcess,
    DeviceUnusable,
    environment_for_gpu,
)
from tilewright.gpu_runner.timeouts import Timeouts
from tilewright.gpu_runner.torch_timing import TorchBackend, gpu_identities
from tilewright.tuning.rows import Row, instance_key, row_config

DEFAULT_TIMEOUTS = Timeouts(timeout_s=20.0)

_FAULTS = (Status.CRASHED, Status.TIMED_OUT)
_MAX_FAULTS = 3  # on a problem that no config has run on; each costs a new process
# After this many failures on this many problems, with no success, the function itself is at fault.
_HOPELESS_FAILURES, _HOPELESS_PROBLEMS = 24, 6


class Workers:
    """The child processes that serve torch's current GPU. Making this starts them all."""

    def __init__(self, stack: ExitStack, timeouts: Timeouts) -> None:
        self.timeouts = timeouts
        backend, ordinal, self._process = _start_device_process()
        stack.enter_context(closing(self._process))
        self.inspector = stack.enter_context(
            closing(Inspector(environment_for_gpu(backend, ordinal)))
        )
        self.inspector.start()
        count = min(max(1, usable_cores() - 1), MAX_COMPILERS)
        self.compilers = stack.enter_context(CompilePool(count, timeouts.build_timeout_s))
        start_compilers(self.compilers)

    @cached_property
    def process(self) -> DeviceProcess:
        """The process that times, once it has opened the GPU."""
        try:
            self._process.identity = self._process.list_devices()[0]
            self._process.open()
        except DeviceUnusable as error:
            raise TilewrightError(f"A child process cannot use the GPU. {error}") from None
        return self._process

    @cached_property
    def target(self) -> Target:
        device = self.process.device
        return target_of_device(device.name, device.arch, device.cu_count)

    @contextmanager
    def session(self, provider: TorchProvider, journal: Path) -> Iterator["Session"]:
        """Time one family here, and append its rows to `journal`."""
        provider.inspector = self.inspector
        versions = {provider.family.name: provider.version(self.process.device.backend)}
        self.process.device = replace(self.process.device, versions=versions)
        plan = Plan(dt.datetime.now(dt.UTC).date(), self.target, ())
        with open_journal(journal, plan, versions) as opened:
            yield Session(self, provider, plan, opened, JournalTail(journal).new_rows())


def _start_device_process() -> tuple[str, int, DeviceProcess]:
    if not torch.cuda.is_available():
        raise TilewrightError(f"Tuning needs a GPU, and torch {torch.__version__} finds none.")
    backend = "hip" if torch.version.hip else "cuda"
    ordinal = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    opener = cast(BackendOpener, TorchBackend)
    return backend, ordinal, DeviceProcess(backend, ordinal, opener, identify=gpu_identities)


@contextmanager
def open_workers(timeouts: Timeouts = DEFAULT_TIMEOUTS) -> Iterator[Workers]:
    with ExitStack() as stack:
        yield Workers(stack, timeouts)


class Session:
    """Times one family. It knows the journal's rows of this version and target, of any date."""

    def __init__(
        self,
        workers: Workers,
        provider: TorchProvider,
        plan: Plan,
        journal: Journal,
        stored: Iterable[Row],
    ) -> None:
        self._workers, self._plan, self._journal = workers, plan, journal
        self._families, self._family = FamilyRegistry.of(provider), provider.family.name
        self.target: Target = plan.target
        self.device: DeviceInfo = workers.process.device
        self._rows: dict[tuple[str, str, str], Row] = {}
        self._working: dict[str, Row] = {}  # a timed row of each problem that has one
        self._faults: list[Row] = []
        current = plan.target.name, self._family, self.device.versions[self._family]
        own = (r for r in stored if (r["target"], r["family"], r["version"]) == current)
        self._take(row for row in own if not _may_pass_now(row, workers.timeouts))

    @property
    def rows(self) -> list[Row]:
        """The latest row of each instance."""
        return list(self._rows.values())

    def measure(
        self, instances: Sequence[Instance], again: bool = False, label: str = ""
    ) -> list[Row]:
        """Return the instances' rows in order, timing those that have none, or all if `again`.

        A config that has crashed or hung is not run again, and so gets no further rows.
        """
        wanted = filter(self._is_wanted, dict.fromkeys(instances))
        if missing := tuple(i for i in wanted if again or i.key not in self._rows):
            self._time(missing, label or f"Timing {self._family} on {self.target.name}")
        return [self._rows[instance.key] for instance in instances if instance.key in self._rows]

    def _time(self, instances: tuple[Instance, ...], label: str) -> None:
        proven = set(self._working) & {instance.problem.key for instance in instances}
        last_good = Instance.from_json(self._working[min(proven)]) if proven else None
        plan = replace(self._plan, instances=instances, last_good_instance=last_good)
        workers = self._workers
        timing = time_plan(
            plan,
            [workers.process],
            self._families,
            workers.timeouts,
            workers.compilers,
            self._is_wanted,
        )
        with Progress(label, len(instances)) as progress, closing(timing) as batches:
            for rows in batches:
                self._journal.append_rows(rows)
                self._take(rows)
                progress.advance(len(rows))
                for row in rows:
                    if row["status"] in _FAULTS:
                        log.warning(describe_failure(row))
                self._raise_if_hopeless()

    def _take(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self._rows[instance_key(row)] = row
            if row["status"] == Status.OK:
                self._working[row["problem"]] = row
            elif row["status"] in _FAULTS:
                self._faults.append(row)

    def faulty_configs(self) -> set[Config]:
        """Return the configs that crashed or hung on a problem that another config ran on."""
        return {row_config(row) for row in self._faults if row["problem"] in self._working}

    def _is_wanted(self, instance: Instance) -> bool:
        if not self._faults:
            return True
        key = instance.problem.key
        faults = sum(row["problem"] == key for row in self._faults)
        is_bad_problem = faults >= _MAX_FAULTS and key not in self._working
        return not is_bad_problem and instance.config not in self.faulty_configs()

    def _raise_if_hopeless(self) -> None:
        if self._working:
            return
        # Many configs may not fit the device, and that says nothing of the rest.
        failures = [row for row in self._rows.values() if row["status"] != Status.UNSUPPORTED]
        problems = {row["problem"] for row in failures}
        if len(failures) >= _HOPELESS_FAILURES and len(problems) >= _HOPELESS_PROBLEMS:
            raise nothing_works_error(self._family, failures)


def _may_pass_now(row: Row, timeouts: Timeouts) -> bool:
    """Return whether a stored failure came from a lack of memory, or from a shorter time limit."""
    limit = re.fullmatch(r"no answer in (\S+) s", row.get("error") or "")
    was_short = row["status"] == Status.TIMED_OUT and limit and float(limit[1]) < timeouts.timeout_s
    return bool(was_short) or row["status"] == Status.SKIPPED


def describe_failure(row: Row) -> str:
    return f"{row_config(row).describe()} on {row['problem']}: {row['status']}: {row['error']}"


def nothing_works_error(family: str, failures: Sequence[Row]) -> TilewrightError:
    """Return the error for a family with no success, which quotes its most common failure."""
    statuses: Counter[Any] = Counter(row["status"] for row in failures)
    counts = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    example = next(row for row in failures if row["status"] == statuses.most_common(1)[0][0])
    return TilewrightError(
        f"No config of {family} has worked ({counts}). For example, {describe_failure(example)}."
    )
