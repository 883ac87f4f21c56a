"""Gives each row of a file its target: from the file, from `--target`, or from the file's path."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.targets import Target, cu_counts_by_device, find_target, identify_target
from tilewright.formats.cells import map_distinct_rows
from tilewright.formats.path_metadata import device_from_path
from tilewright.formats.results import ParsedResults
from tilewright.formats.sources import source_label

UNKNOWN = "unknown"

_DEVICE_COLUMNS = ("target", "arch", "cu_count", "device")
_TARGET_SCHEMA = {"name": pl.String, "arch": pl.String, "cu_count": pl.Int64}


def assign_targets(
    results: ParsedResults, given: Target | None, known: Mapping[str, Target]
) -> tuple[ParsedResults, str]:
    """Return the rows with their targets, and where those came from."""
    stated = map_distinct_rows(
        results.frame.select(_DEVICE_COLUMNS),
        lambda row: _stated_device(row, known),
        _TARGET_SCHEMA,
    ).drop("fault")
    names_device = (
        stated["name"].is_not_null()
        | stated.select(pl.col("arch").is_not_null() & pl.col("cu_count").is_not_null()).to_series()
    )
    in_path = None
    if given:
        results, stated = _without_other_devices(results, stated, given)
    elif not names_device.any():
        in_path = device_from_path(source_label(results.table.path), known)
    targets = map_distinct_rows(
        stated, lambda row: vars(_resolve_target(row, given, in_path, known)), _TARGET_SCHEMA
    )
    rows = results.frame
    lacks_target = targets["fault"].is_not_null() & rows["fault"].is_null()
    # If other rows name their device, a row that names none is quarantined and is no error.
    if targets["name"].is_not_null().any() and not (given or in_path):
        lacks_target &= stated["name"].is_not_null() | stated["arch"].is_not_null()
    for row in lacks_target.arg_true()[:1]:
        raise TilewrightError(f"{results.table.location(row)}: {targets['fault'][row]}.")
    rows = rows.with_columns(
        targets["arch"],
        targets["cu_count"],
        target=targets["name"],
        fault=rows["fault"].fill_null(targets["fault"]),
    )
    origin = "the file" if names_device.any() else "--target" if given else "its path"
    return replace(results, frame=rows), origin


def _stated_device(row: dict[str, Any], known: Mapping[str, Target]) -> dict[str, object]:
    """Return the target, architecture and CU count in a row. Each may be a marketing name."""
    name, arch = ((row[key] or "").lower().partition(":")[0] for key in ("target", "arch"))
    arch, cu_count = "" if arch == UNKNOWN else arch, row["cu_count"]

    def find_device(text: str) -> tuple[str, int] | None:
        return device_from_path(text.replace("/", " "), known)

    if arch and (found := find_device(arch)):
        arch, cu_count = found[0], cu_count or found[1]
    if " " in name and find_device(name):  # a driver's name for the device, not a target's
        name, row = "", row | {"device": name}
    if not name and (found := find_device(row["device"] or "")) and arch in ("", found[0]):
        arch, cu_count = found[0], cu_count or found[1]
    return {"name": name or None, "arch": arch or None, "cu_count": cu_count or None}


def _without_other_devices(
    results: ParsedResults, stated: pl.DataFrame, given: Target
) -> tuple[ParsedResults, pl.DataFrame]:
    """Drop the rows that give only a CU count, if it is not that of `--target`.

    A file that tells its devices apart by CU count alone is imported one target at a time.
    """
    unnamed = stated["name"].is_null() & stated["arch"].is_null()
    others = (unnamed & (stated["cu_count"] != given.cu_count)).fill_null(False)
    if others.all() or not others.any():
        return results, stated
    counts = " or ".join(map(str, stated["cu_count"].filter(others).unique().sort()))
    kind = f"rows with {counts} CUs, which need another --target"
    return replace(
        results,
        frame=results.frame.filter(~others),
        table=replace(results.table, frame=results.table.frame.filter(~others)),
        omitted={**results.omitted, kind: int(others.sum())},
    ), stated.filter(~others)


def _resolve_target(
    row: dict[str, Any],
    given: Target | None,
    in_path: tuple[str, int] | None,
    known: Mapping[str, Target],
) -> Target:
    """Return a row's target, or raise if it has none or contradicts `--target`."""
    name, arch, cu_count = row["name"], row["arch"], row["cu_count"]
    if in_path and arch in (None, in_path[0]):
        arch, cu_count = _complete_path_device(in_path, cu_count, known)
    if not (given or name or (arch and cu_count)):
        cause = f"{arch} alone is not a device" if arch else "It names no device"
        examples = " or ".join(cu_counts_by_device(arch)) or (f"{arch}_<CUs>" if arch else "MI300X")
        raise TilewrightError(f"{cause}. Give one with --target, such as {examples}")
    try:
        named = given or (
            find_target(name, known) if name else identify_target(arch, cu_count, known)
        )
    except TilewrightError:
        if not (name and cu_count):
            raise
        return Target(name, arch or UNKNOWN, cu_count)
    stated = _find_target_or_none(name, known) or named
    actual = arch or stated.arch, cu_count or stated.cu_count
    if actual == (named.arch, named.cu_count):
        return named
    # gfx942 with 80 CUs is another device than gfx942 with 304, and must not be mixed with it.
    other = identify_target(*actual, known)
    if given and other.name != given.name:
        cure = "Give its own device with --target"
        if name or (arch and cu_count):
            cure = f"Leave out --target, or give {other.name}"  # a replay needs one
        raise TilewrightError(
            f"It is from {other if name or cu_count else arch}, not {given}. {cure}"
        )
    return other


def _find_target_or_none(name: str | None, known: Mapping[str, Target]) -> Target | None:
    try:
        return find_target(name, known) if name else None
    except TilewrightError:
        return None


def _complete_path_device(
    in_path: tuple[str, int], stated_count: int | None, known: Mapping[str, Target]
) -> tuple[str | None, int | None]:
    """Return the architecture and CU count that a path implies, given the file's own CU count.

    A path that says gfx942 names that target, unless the file gives the CU count of another.
    """
    arch, count = in_path
    count = count or (known[arch].cu_count if arch in known else 0)
    if stated_count in (None, count):
        return arch, count
    return arch if stated_count in cu_counts_by_device(arch).values() else None, stated_count
