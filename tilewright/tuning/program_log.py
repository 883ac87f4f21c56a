"""Carries news of each tuned kernel from a program's processes to `tilewright tune`."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewright.core.ops.named import NamedProblem
from tilewright.core.targets import Target
from tilewright.policy.policy_file import KernelIdentity
from tilewright.tuning import settings
from tilewright.tuning.cache import append_rows, read_rows

if TYPE_CHECKING:
    from tilewright.tuning.history import KernelHistory

_reported: set[tuple[int, NamedProblem | None]] = set()


@dataclass
class TunedKernel:
    """One kernel on one device model, as a program used it."""

    kernel: KernelIdentity
    target: Target
    journal: Path | None  # None with no GPU
    problems: dict[str, None] = field(default_factory=dict)  # their keys
    timings: int = 0
    wrong_configs: int = 0
    unsaved_rows: list[dict[str, Any]] = field(default_factory=list)  # the cache was read-only


def is_open() -> bool:
    return settings.PROGRAM_LOG in os.environ


def report(history: "KernelHistory", problem: NamedProblem, timings: int) -> None:
    """Say that a problem was met, if this process runs under `tilewright tune`."""
    if not is_open() or (not timings and (id(history), problem) in _reported):
        return
    event = {
        "id": [history.kernel.name, history.kernel.version, history.list_id, history.target.name],
        "problem": problem.key,
        "timings": timings,
        "rows": history.unsaved_rows if timings else [],
        "wrong": len(history.wrong_configs(problem)),
    }
    if (id(history), None) not in _reported:
        journal = history.journal and str(history.journal)
        kernel, target = history.kernel.to_json(), history.target.to_json()
        event |= {"kernel": kernel, "target": target, "journal": journal}
    _reported.update([(id(history), None), (id(history), problem)])
    append_rows(Path(os.environ[settings.PROGRAM_LOG]), [event])


def read_log(path: Path) -> list[TunedKernel]:
    """Return the kernels in the order in which they were first launched."""
    kernels: dict[tuple[str, ...], TunedKernel] = {}
    for event in read_rows(path)[0]:
        if (key := tuple(event["id"])) not in kernels:
            journal = event["journal"] and Path(event["journal"])
            kernel, target = KernelIdentity.from_json(event["kernel"]), Target(**event["target"])
            kernels[key] = TunedKernel(kernel, target, journal)
        tuned = kernels[key]
        tuned.problems[event["problem"]] = None
        tuned.timings += event["timings"]
        tuned.wrong_configs = max(tuned.wrong_configs, event["wrong"])
        tuned.unsaved_rows += event["rows"]
    return list(kernels.values())
