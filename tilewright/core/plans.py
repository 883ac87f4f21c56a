"""Defines a plan: the instances that a runner is asked to time. It holds data, never a command."""

import datetime as dt
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.files import atomic_write_text, format_header, read_document
from tilewright.core.instances import Instance
from tilewright.core.targets import Target

PLAN_VERSION = 1


@dataclass(frozen=True)
class Plan:
    date: dt.date
    target: Target
    instances: tuple[Instance, ...]
    notes: Mapping[str, str] = field(default_factory=dict)  # for result rows, by problem key
    # An instance that has worked, with which the runner can test a device that may be faulty.
    last_good_instance: Instance | None = None
    branch: str | None = None  # for result rows; None for the main history

    def to_text(self) -> str:
        head = {
            **format_header("plan", PLAN_VERSION),
            "date": str(self.date),
            "target": self.target.to_json(),
            "models": self.target.models,
            "notes": self.notes,
            "proven": self.last_good_instance and self.last_good_instance.to_json(),
            "branch": self.branch,
        }
        entries = ",\n".join(json.dumps(instance.to_json()) for instance in self.instances)
        return f'{json.dumps(head)[:-1]}, "instances": [\n{entries}\n]}}\n'

    def write(self, path: Path) -> None:
        atomic_write_text(path, self.to_text())


def read_plan(path: Path) -> Plan:
    document = read_document(path, "plan", PLAN_VERSION)
    try:
        return Plan(
            dt.date.fromisoformat(document["date"]),
            Target(**document["target"], models=tuple(document.get("models", ()))),
            tuple(dict.fromkeys(map(Instance.from_json, document["instances"]))),
            dict(document.get("notes", {})),
            Instance.from_json(document["proven"]) if document.get("proven") else None,
            document.get("branch"),
        )
    except (TilewrightError, KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise TilewrightError(
            f"{path} is not a usable plan: {cause}. Make a new one with `tilewright plan`."
        ) from error
