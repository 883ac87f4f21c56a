"""Stores a day's rounds in `chosen_instances.json`, with the keys that CK's scripts expect."""

import datetime as dt
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright.core.errors import NewerFormatError, TilewrightError
from tilewright.core.files import atomic_write, check_format_header, format_header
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
    kind: str  # explore, guided, audit, sweep, same or repeat
    tier: str
    seed: int
    shares: Mapping[str, int]  # each op's budget, over all of the spec's rounds
    roles: Mapping[Instance, str]  # sentinel, or one of the kinds

    @property
    def instances(self) -> Iterable[Instance]:
        return self.roles.keys()


def read_rounds(path: Path, date: dt.date, target: Target) -> list[Round]:
    """Return the rounds of a day's manifest, or none if it has no manifest yet."""
    if not path.exists():
        return []
    try:
        document = json.loads(path.read_bytes())
        check_format_header(document, "manifest", MANIFEST_VERSION, path)
        if (document["date"], document["target"]) != (str(date), target.name):
            raise ValueError(f"it is for {document['date']} on {document['target']}")
        return _parse_rounds(document)
    except NewerFormatError:
        raise
    except (TilewrightError, ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        cause = cause.replace(str(path), "it").removesuffix(". Upgrade Tilewright")
        raise damaged_manifest_error(path, cause) from error


def damaged_manifest_error(path: Path, cause: str) -> TilewrightError:
    return TilewrightError(
        f"{path} is damaged: {cause}. Restore it from a backup, or remove it and run the command "
        "again: all that was timed is kept, and the day gets a new sample."
    )


def _parse_rounds(document: dict[str, Any]) -> list[Round]:
    roles: dict[int, dict[Instance, str]] = {n: {} for n, _ in enumerate(document["rounds"], 1)}
    for entry in document["instances"]:
        if entry["round"] not in roles:
            raise ValueError(f"it has no round {entry['round']!r}")
        roles[entry["round"]][Instance.from_json(entry)] = entry["role"]
    rounds = []
    for number, entry in enumerate(document["rounds"], 1):
        fields = {name: entry[name] for name in _ROUND_FIELDS}
        rounds.append(round_ := Round(entry["order"], **fields, roles=roles[number]))
        texts = (round_.spec_id, round_.kind, round_.tier, *round_.versions.values())
        if {*map(type, texts), *map(type, round_.roles.values())} != {str} or {
            *map(type, (round_.seed, *round_.shares.values()))
        } != {int}:
            raise ValueError(f"round {number} has a value of the wrong type")
        if (count := len(round_.roles)) != entry["instance_count"]:
            raise ValueError(f"round {number} has {count} of {entry['instance_count']} instances")
    if sum(map(len, roles.values())) != document["instance_count"]:
        raise ValueError("a round is missing")
    return rounds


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
                **instance.problem.dims,
                **instance.to_json(),
                "round": number,
                "role": role,
            }
