"""Gives each row of a file its target: from the file, from `--target`, or from the file's path."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.targets import (
    Target,
    cu_counts_by_device,
    find_target,
    is_rdna,
    model_name,
    models_named_in,
    target_of_device,
)
from tilewright.formats.cells import map_distinct_rows
from tilewright.formats.path_metadata import device_from_path, model_from_path
from tilewright.formats.results import ParsedResults
from tilewright.formats.sources import source_label

UNKNOWN = "unknown"

_DEVICE_COLUMNS = ("target", "arch", "cu_count", "device")
_TARGET_SCHEMA = {"name": pl.String, "arch": pl.String, "cu_count": pl.Int64}


def assign_targets(
    results: ParsedResults,
    given: Target | None,
    known: Mapping[str, Target],
    model: str | None = None,
) -> tuple[ParsedResults, str]:
    """Return the rows with their targets, and where those came from.

    `model` is the marketing name that `given` was named by, if any.
    """
    stated = map_distinct_rows(
        results.frame.select(_DEVICE_COLUMNS),
        lambda row: _stated_device(row, given, known),
        {**_TARGET_SCHEMA, "model": pl.String},
    ).drop("fault")
    names_device = (
        stated["name"].is_not_null()
        | stated.select(pl.col("arch").is_not_null() & pl.col("cu_count").is_not_null()).to_series()
    )
    in_path = None
    if given:
        given = _with_stated_model(given, model, stated, results.frame["device"])
        results, stated = _without_other_devices(results, stated, given, model, known)
    elif not names_device.any():
        path = source_label(results.table.path)
        in_path, model = device_from_path(path, known), model_from_path(path)
        stated = stated.with_columns(pl.col("model").fill_null(pl.lit(model, pl.String)))
    targets = map_distinct_rows(
        stated, lambda row: _resolve_target(row, given, in_path, known).to_json(), _TARGET_SCHEMA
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
    if model:
        target = find_target(model, known)
        is_model = (pl.col("arch") == target.arch) & (pl.col("cu_count") == target.cu_count)
        rows = rows.with_columns(pl.col("device").fill_null(pl.when(is_model).then(pl.lit(model))))
    origin = "the file" if names_device.any() else "--target" if given else "its path"
    return replace(results, frame=rows), origin


def _with_stated_model(
    given: Target, model: str | None, stated: pl.DataFrame, devices: pl.Series
) -> Target:
    """Return `--target`, admitting the file's one model unless two models contradict each other.

    A target such as gfx942 names no model. Nor does a `target` column prove one: older releases
    wrote h100 there for an H200.
    """
    is_alike = pl.col("arch").is_null() | (pl.col("arch") == given.arch)
    models = {name for name in stated.filter(is_alike)["model"].unique() if _is_known_model(name)}
    is_contradicted = (model or models_named_in(given.name)) and devices.is_not_null().any()
    return given.with_devices(models) if len(models) == 1 and not is_contradicted else given


def _is_known_model(name: str | None) -> bool:
    return len(models_named_in(name or "")) == 1


def _stated_device(
    row: dict[str, Any], given: Target | None, known: Mapping[str, Target]
) -> dict[str, object]:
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
    if cu_count and not name and _counts_cu_pairs(arch, cu_count, given):
        cu_count *= 2
    device = row["device"] or next(iter(models_named_in(f"{row['target']} {row['arch']}")), None)
    model = device and model_name(device)
    return {
        "name": name or None,
        "arch": arch or None,
        "cu_count": cu_count or None,
        "model": model,
    }


def _counts_cu_pairs(arch: str, count: int, given: Target | None) -> bool:
    """Return whether `count` is half an RDNA device's CUs, as tools that ask HIP report it."""
    if given and arch in ("", given.arch):
        return is_rdna(given.arch) and 2 * count == given.cu_count
    real_counts = cu_counts_by_device(arch).values()
    return is_rdna(arch) and count not in real_counts and 2 * count in real_counts


def _without_other_devices(
    results: ParsedResults,
    stated: pl.DataFrame,
    given: Target,
    model: str | None,
    known: Mapping[str, Target],
) -> tuple[ParsedResults, pl.DataFrame]:
    """Keep the rows of `--target` in a file of several devices, and count the others by device.

    A file with no row of that device stays whole, to be refused with the reason.
    """
    has_model = model in stated["model"].drop_nulls().unique().to_list()

    def describe_if_other(row: dict[str, Any]) -> dict[str, str | None]:
        is_other = has_model and row["model"] != model and models_named_in(row["model"] or "")
        try:
            _resolve_target(row, given, None, known)
        except TilewrightError:
            is_other = True
        size = row["cu_count"] and f"{row['cu_count']} CUs"
        device = row["model"] or row["name"] or " with ".join(filter(None, (row["arch"], size)))
        return {"device": device if is_other else None}

    others = map_distinct_rows(stated, describe_if_other, {"device": pl.String})["device"]
    kept = others.is_null()
    says_something = stated.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    if kept.all() or not (kept & says_something).any():
        return results, stated
    counts = others.drop_nulls().value_counts().sort("device").iter_rows()
    omitted = {f"rows of {device}, which need another --target": n for device, n in counts}
    return results.filter(kept, omitted), stated.filter(kept)


def _resolve_target(
    row: dict[str, Any],
    given: Target | None,
    in_path: tuple[str, int] | None,
    known: Mapping[str, Target],
) -> Target:
    """Return a row's target, or raise if it has none or contradicts `--target`."""
    name, arch, cu_count, model = row["name"], row["arch"], row["cu_count"], row["model"] or ""
    if in_path and arch in (None, in_path[0]):
        arch, cu_count = _complete_path_device(in_path, cu_count, known)
    if not (given or name or (arch and cu_count)):
        cause = f"{arch} alone is not a device" if arch else "It names no device"
        examples = " or ".join(cu_counts_by_device(arch)) or (f"{arch}_<CUs>" if arch else "MI300X")
        raise TilewrightError(f"{cause}. Give one with --target, such as {examples}")
    try:
        named = given or (
            find_target(name, known) if name else target_of_device(model, arch, cu_count, known)
        )
    except TilewrightError:
        if not (name and cu_count):
            raise
        return Target(name, arch or UNKNOWN, cu_count)
    stated = _find_target_or_none(name, known) or named
    actual = arch or stated.arch, cu_count or stated.cu_count
    is_other_model = _is_known_model(model) and not named.admits(model, *actual)
    if actual == (named.arch, named.cu_count) and not is_other_model:
        return named
    # gfx942 with 80 CUs is another device than gfx942 with 304, and must not be mixed with it.
    other = target_of_device(model, *actual, known)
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
