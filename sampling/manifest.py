"""`chosen_instances.json`: a day's rounds, under Composable Kernel's keys for its scripts."""

import datetime as dt
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright.core.errors import TilewrightError
from tilewright.core.files import atomic_write, format_header, read_document
from tilewright.core.instances import Instance
from tilewright.core.targets import Target
from tilewright.sampling import ck_manifest

MANIFEST_NAME = "chosen_instances.json"
MANIFEST_VERSION = 1


@dataclass(frozen=True)
class Round:
    spec_id: str  # identifies the request that it belongs to
    versions: Mapping[str, str]
    kind: str  # explore, guided, audit or sweep
    tier: str
    seed: int
    shares: Mapping[str, int]  # of each op, over all of the request's rounds
    roles: Mapping[Instance, str]  # sentinel, explore, guided, audit or sweep

    @property
    def instances(self) -> Iterable[Instance]:
        return self.roles.keys()


def read_rounds(path: Path) -> list[Round]:
    if not path.exists():
        return []
    document = read_document(path, "manifest", MANIFEST_VERSION)
    try:
        roles: list[dict[Instance, str]] = [{} for _ in document["rounds"]]
        for entry in document["instances"]:
            roles[entry["round"] - 1][Instance.from_json(entry)] = entry["role"]
        fields = ("versions", "kind", "tier", "seed", "shares")
        return [
            Round(entry["order"], **{name: entry[name] for name in fields}, roles=ours)
            for entry, ours in zip(document["rounds"], roles, strict=True)
        ]
    except (KeyError, IndexError, TypeError) as error:
        raise TilewrightError(f"{path} is damaged ({error!r}). Remove it to plan anew.") from error


def write_rounds(path: Path, date: dt.date, target: Target, rounds: Sequence[Round]) -> None:
    """One instance a line, so that a sweep of millions is never held as one text."""
    variants = {instance.problem.variant for one in rounds for instance in one.instances}
    header = ck_manifest.Header(
        op=";".join(sorted({variant.op for variant in variants})),
        dtype=";".join(sorted({variant.dtype for variant in variants})),
        layout=";".join(sorted({variant.layout for variant in variants})),
        arch=target.arch,
        seed=rounds[0].seed,
        tier=rounds[0].tier,
    )
    audited = {i.problem.key for one in rounds for i, role in one.roles.items() if role == "audit"}
    head = {
        **format_header("manifest", MANIFEST_VERSION),
        "version": ck_manifest.VERSION,
        **vars(header),
        "date": str(date),
        "target": target.name,
        "instance_count": sum(len(one.roles) for one in rounds),
        "rounds": [
            {"round": number, "instance_count": len(one.roles), "order": one.spec_id}
            | {name: getattr(one, name) for name in ("versions", "kind", "tier", "seed", "shares")}
            for number, one in enumerate(rounds, 1)
        ],
        "audit_problems": sorted(audited),
    }
    with atomic_write(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.write(json.dumps(head, indent=1).removesuffix("\n}") + ',\n "instances": [')
        for index, entry in enumerate(_entries(rounds, target)):
            file.write(("," if index else "") + "\n  " + json.dumps(entry))
        file.write("\n ]\n}\n")


def _entries(rounds: Sequence[Round], target: Target) -> Iterator[dict[str, Any]]:
    for number, one in enumerate(rounds, 1):
        for instance, role in one.roles.items():
            variant = instance.problem.variant
            header = ck_manifest.Header(
                op=variant.op,
                dtype=variant.dtype,
                layout=variant.layout,
                arch=target.arch,
                seed=one.seed,
                tier=one.tier,
            )
            yield {
                **ck_manifest.manifest_entry(instance.config.axes, header),
                **instance.problem.shape._asdict(),
                **instance.to_json(),
                "round": number,
                "role": role,
            }
