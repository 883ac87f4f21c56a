"""Lists findings, puts them in words, and accepts them as the new baseline."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.warehouse import store
from tilewright.warehouse.home import Home
from tilewright.warehouse.reading import reading
from tilewright.warehouse.regressions.findings import count_waiting, findings


def open_findings(home: Home, target: str | None = None) -> pl.DataFrame:
    with reading(home) as connection:
        return findings(connection, target).filter(status="open")


def place_of(finding: Mapping[str, Any]) -> str:
    """A target may have several kinds of device, each with its own series."""
    return str(finding["target"]) + (f" ({finding['device']})" if finding["device"] else "")


def subject_of(finding: Mapping[str, Any]) -> str:
    if finding["problem"] is None:
        return f"the whole device ({finding['series']:,} series)"
    config = "at its best" if finding["kind"] == "problem" else finding["config"]
    return f"{finding['family']} {finding['problem']} {config}"


def change_of(finding: Mapping[str, Any]) -> str:
    return "fails" if finding["kind"] == "failure" else f"{finding['slowdown'] - 1:.1%} slower"


def describe(finding: Mapping[str, Any]) -> str:
    return (
        f"{finding['id']}: on {place_of(finding)}, {subject_of(finding)}: "
        f"{change_of(finding)} since {finding['date']}. Last good version "
        f"{finding['last_good_version']}, first bad {finding['first_bad_version']}."
    )


def summary_lines(home: Home, target: str) -> list[str]:
    """For the summary of a run. None if there is nothing to look at."""
    with reading(home) as connection:
        found = len(findings(connection, target).filter(status="open"))
        waiting = count_waiting(connection, target)
    if not (found or waiting):
        return []
    return [f"Regressed  {found:,} open, {waiting:,} suspected: see `tilewright regressions`"]


def accept(home: Home, ids: Sequence[str], target: str | None, reason: str) -> pl.DataFrame:
    """Accept the findings with these ids, or every open one. Returns those that were open."""
    with reading(home) as connection:
        found = findings(connection, target)
    if ids:
        found = pl.concat([_named(found, name) for name in ids]).unique("id", maintain_order=True)
    found = found.filter(status="open")
    if not found.is_empty():
        store.add_decision(home, "accept", found.select("target", "id").to_dicts(), reason)
    return found


def _named(found: pl.DataFrame, name: str) -> pl.DataFrame:
    fits = found.filter(pl.col("id") == name.strip().lower())
    if fits.is_empty():
        raise TilewrightError(
            f"There is no finding {name!r}, so nothing was accepted. `tilewright regressions` "
            "lists their ids. A suspect can be accepted once it is confirmed."
        )
    return fits
