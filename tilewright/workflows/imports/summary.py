"""Says what became of every file and row of an import."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from tilewright.core.log import log
from tilewright.core.status import Status
from tilewright.warehouse.loads import Load
from tilewright.workflows.imports.truncated_files import FileTail

ROW_KINDS = ("timings", "failures", "quarantined")  # as the `loads` view counts rows

_AXES_SHOWN = 12


@dataclass
class ImportTally:
    files: int = 0  # that were accepted
    rows: int = 0  # of those files, less what was passed over
    passed_over: Counter[str] = field(default_factory=Counter)
    files_passed_over: int = 0
    refusals: list[str] = field(default_factory=list)
    endings: dict[str, FileTail] = field(default_factory=dict)  # of the files on disk, by source

    def add(self, name: str, load: Load) -> None:
        rows, passed_over = load.rows, +Counter(load.passed_over)
        self.files += 1
        self.rows += len(rows)
        self.passed_over += passed_over
        reasons = rows["quarantine_reason"]
        failures = (reasons.is_null() & (rows["status"] != Status.OK.value)).sum()
        axes = ", ".join(load.axes[:_AXES_SHOWN]) or "none"
        if (more := len(load.axes) - _AXES_SHOWN) > 0:
            axes += f" and {more} more"
        lines = [
            f"{name} ({load.format}): {len(rows) + passed_over.total():,} rows: "
            f"{reasons.null_count() - failures:,} timings, {failures:,} failures, "
            f"{reasons.count():,} quarantined, {passed_over.total():,} passed over.",
            f"Axes: {axes}.",
            *load.notices,
            *(f"Passed over {kind}: {count:,}." for kind, count in passed_over.items()),
            *(
                f"Quarantined, as on line {rows['line'][row]}: {reasons[row]!r}."
                for row in (reasons.is_not_null() & reasons.is_first_distinct()).arg_true()[:3]
            ),
        ]
        log.info("\n  ".join(lines))

    def pass_over_file(self, why: str) -> None:
        self.files_passed_over += 1
        log.info(f"Passed over: {why}")

    @property
    def counts(self) -> dict[str, int]:
        return {
            "accepted": self.files,
            "refused": len(self.refusals),
            "files_passed_over": self.files_passed_over,
            "rows": self.rows,
            "rows_passed_over": self.passed_over.total(),
        }


def added_counts(added: pl.DataFrame) -> dict[str, int]:
    return {kind: int(added[kind].sum()) for kind in ROW_KINDS}


def summary(counts: Mapping[str, int], is_dry_run: bool = False) -> str:
    """`counts` holds an account's, and those of the rows that were new."""
    new = sum(counts[kind] for kind in ROW_KINDS)
    read = (
        f"Read {counts['rows'] + counts['rows_passed_over']:,} rows in {counts['accepted']:,} files"
    )
    others = {"refused": counts["refused"], "passed over": counts["files_passed_over"]}
    lines = [read + "".join(f"; {what} {n:,} files" for what, n in others.items() if n) + "."]
    if new:
        store, quarantine = (
            ("Would store", "quarantine") if is_dry_run else ("Stored", "quarantined")
        )
        lines.append(
            f"{store} {counts['timings']:,} timings and {counts['failures']:,} failures; "
            f"{quarantine} {counts['quarantined']:,} rows."
        )
    if repeats := counts["rows"] - new:
        lines.append(f"{'' if new else 'Nothing new: '}{repeats:,} rows were stored already.")
    if counts["rows_passed_over"]:
        lines.append(f"Passed over {counts['rows_passed_over']:,} rows.")
    if is_dry_run:
        lines.append("This was a dry run: nothing was stored.")
    elif counts["quarantined"]:
        lines.append('Why: tilewright sql "SELECT source, line, reason FROM quarantine"')
    return "\n".join(lines)
