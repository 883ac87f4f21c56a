"""Stores a day's rounds in `chosen_instances.json`, with the keys that CK's scripts expect."""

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
_ROUND_FIELDS = ("versions", "kind", "tier", "seed", "shares")


@dataclass(frozen=True)
class Round:
    """The instances that are chosen, timed and stored together, each with its role."""

    spec_id: str  # the id of the `SamplingSpec` that drew it; stored under the key "order"
    versions: Mapping[str, str]
    kind: str  # explore, guided, audit or sweep
    tier: str
    seed: int
    shares: Mapping[str, int]  # each op's budget, over all of the spec's rounds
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
        return [
            Round(
                entry["order"], **{name: entry[name] for name in _ROUND_FIELDS}, roles=round_roles
            )
            for entry, round_roles in zip(document["rounds"], roles, strict=True)
        ]
    except (KeyError, IndexError, TypeError) as error:
        raise TilewrightError(f"{path} is damaged ({error!r}). Remove it to plan anew.") from error


def write_rounds(path: Path, date: dt.date, target: Target, rounds: Sequence[Round]) -> None:
    """Write the manifest one instance per line, so that a sweep of millions is never one string."""
    variants = {instance.problem.variant for round_ in rounds for instance in round_.instances}
    header = ck_manifest.CkHeader(
        op=";".join(sorted({variant.op for variant in variants})),
        dtype=";".join(sorted({variant.dtype for variant in variants})),
        layout=";".join(sorted({variant.layout for variant in variants})),
        arch=target.arch,
        seed=rounds[0].seed,
        tier=rounds[0].tier,
    )
    audited = {
        instance.problem.key
        for round_ in rounds
        for instance, role in round_.roles.items()
        if role == "audit"
    }
    head = {
        **format_header("manifest", MANIFEST_VERSION),
        "version": ck_manifest.VERSION,
        **vars(header),
        "date": str(date),
        "target": target.name,
        "instance_count": sum(len(round_.roles) for round_ in rounds),
        "rounds": [
            {"round": number, "instance_count": len(round_.roles), "order": round_.spec_id}
            | {name: getattr(round_, name) for name in _ROUND_FIELDS}
            for number, round_ in enumerate(rounds, 1)
        ],
        "audit_problems": sorted(audited),
    }
    with atomic_write(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.write(json.dumps(head, indent=1).removesuffix("\n}") + ',\n "instances": [')
        for index, entry in enumerate(_entries(rounds, target)):
            file.write(("," if index else "") + "\n  " + json.dumps(entry))
        file.write("\n ]\n}\n")


def _entries(rounds: Sequence[Round], target: Target) -> Iterator[dict[str, Any]]:
    for number, round_ in enumerate(rounds, 1):
        for instance, role in round_.roles.items():
            variant = instance.problem.variant
            header = ck_manifest.CkHeader(
                op=variant.op,
                dtype=variant.dtype,
                layout=variant.layout,
                arch=target.arch,
                seed=round_.seed,
                tier=round_.tier,
            )
            yield {
                **ck_manifest.manifest_entry(instance.config.axes, header),
                **instance.problem.shape._asdict(),
                **instance.to_json(),
                "round": number,
                "role": role,
            }
