"""Reads and writes manifests in the format of Composable Kernel (CK)."""

import datetime
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.core.errors import TilewrightError

VERSION = "1.0"


@dataclass(frozen=True, kw_only=True)
class CkHeader:
    """The fields that CK writes at the top of a manifest, and again in every entry."""

    op: str
    dtype: str
    layout: str
    arch: str
    seed: int
    tier: str
    sampler_method: str = "sobol+lhs+maximin"
    git_sha: str = "unknown"


def daily_seed(date: datetime.date, arch: str, dtype: str, layout: str) -> int:
    """Return CK's seed for a day: the low 32 bits of the SHA-256 of `date:arch:dtype:layout`."""
    digest = hashlib.sha256(f"{date:%Y-%m-%d}:{arch}:{dtype}:{layout}".encode()).digest()
    return int.from_bytes(digest[-4:], "big")


def instance_hash(axes: Mapping[str, Any]) -> str:
    """Return CK's id for an instance: 16 hex digits of the SHA-256 of its axes as sorted JSON."""
    text = json.dumps(dict(axes), sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def manifest_entry(axes: Mapping[str, Any], header: CkHeader) -> dict[str, Any]:
    """Return one instance's entry. If an axis has the name of one of CK's keys, the axis wins."""
    return {"instance_hash": instance_hash(axes), **vars(header), **axes}


def manifest(rows: Iterable[Mapping[str, Any]], header: CkHeader) -> dict[str, Any]:
    instances = [manifest_entry(row, header) for row in rows]
    return {
        "version": VERSION,
        **vars(header),
        "instance_count": len(instances),
        "instances": instances,
    }


def manifest_rows(document: object, axes: Sequence[str], origin: object) -> list[dict[str, Any]]:
    """Return the values of `axes` for each instance of a manifest. `origin` names it in errors.

    The caller names the axes, because in an entry an axis called `dtype` looks like CK's key.
    """
    instances = document.get("instances") if isinstance(document, Mapping) else None
    if not isinstance(instances, list) or not all(
        isinstance(entry, Mapping) for entry in instances
    ):
        raise TilewrightError(
            f"{origin} is not a manifest: it has no list of objects under 'instances'. "
            "Give the chosen_instances.json that tilewright sample wrote, or Composable Kernel's "
            "chosen_instances_<op>_<dtype>_<layout>.json."
        )
    for number, instance in enumerate(instances, start=1):
        if missing := [axis for axis in axes if axis not in instance]:
            raise TilewrightError(
                f"{origin}: instance {number} has no {', '.join(missing)}. "
                "Exclude only manifests of a space with the same axes."
            )
    return [{axis: instance[axis] for axis in axes} for instance in instances]
