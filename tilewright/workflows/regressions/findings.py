"""Lists and describes regression findings, and accepts them as the new baseline."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.warehouse import store
from tilewright.warehouse.home import Home
from tilewright.warehouse.queries import count_suspects, list_findings
from tilewright.warehouse.reading import connect_readonly


def open_findings(home: Home, target: str | None = None) -> pl.DataFrame:
    with connect_readonly(home) as connection:
        return list_findings(connection, target).filter(status="open")


def describe_device(finding: Mapping[str, Any]) -> str:
    """Return the target and the device's name, since a target may have several kinds of device."""
    return str(finding["target"]) + (f" ({finding['device']})" if finding["device"] else "")


def describe_series(finding: Mapping[str, Any]) -> str:
    """Return what became slower: an instance, a problem's best time or the whole device."""
    if finding["problem"] is None:
        return f"the whole device ({finding['series']:,} series)"
    config = "at its best" if finding["kind"] == "problem" else finding["config"]
    family = "" if finding["family"] == finding["op"] else f"{finding['family']} "
    return f"{family}{finding['problem']} {config}"


def describe_change(finding: Mapping[str, Any]) -> str:
    if finding["kind"] == "failure":
        return "fails"
    return f"{finding['slowdown'] - 1:.1%} slower" + (" (gradually)" if finding["gradual"] else "")


def describe_finding(finding: Mapping[str, Any]) -> str:
    """Return one line that states a finding in full."""
    return (
        f"{finding['id']}: on {describe_device(finding)}, {describe_series(finding)}: "
        f"{describe_change(finding)} since {finding['date']}. Last good version "
        f"{finding['last_good_version']}, first bad {finding['first_bad_version']}."
    )


def regression_summary_lines(home: Home, target: str) -> list[str]:
    """Return the line on regressions for a run's summary, or no line if there are none."""
    with connect_readonly(home) as connection:
        found = len(list_findings(connection, target).filter(status="open"))
        waiting = count_suspects(connection, target)
    if not (found or waiting):
        return []
    return [f"Regressed  {found:,} open, {waiting:,} suspected: see `tilewright regressions`"]


def accept_findings(
    home: Home, ids: Sequence[str], target: str | None, reason: str
) -> pl.DataFrame:
    """Accept the findings with these ids, or else every open one. Return those that were open."""
    with connect_readonly(home) as connection:
        found = list_findings(connection, target)
    if ids:
        found = pl.concat([_finding_by_id(found, name) for name in ids]).unique(
            "id", maintain_order=True
        )
    found = found.filter(status="open")
    if not found.is_empty():
        store.add_decision(home, "accept", found.select("target", "id").to_dicts(), reason)
    return found


def _finding_by_id(found: pl.DataFrame, name: str) -> pl.DataFrame:
    matches = found.filter(pl.col("id") == name.strip().lower())
    if matches.is_empty():
        raise TilewrightError(
            f"There is no finding {name!r}, so nothing was accepted. `tilewright regressions` "
            "lists their ids. A suspect can be accepted once it is confirmed."
        )
    return matches
