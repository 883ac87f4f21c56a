"""Counts what became of every file and row of an import, and puts that in words."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from tilewright.core.log import log, pluralise
from tilewright.core.status import Status
from tilewright.warehouse.home import MAIN_BRANCH

if TYPE_CHECKING:
    import polars as pl

    from tilewright.warehouse.loads import Load
    from tilewright.workflows.imports.truncated_files import FileTail

ROW_KINDS = ("timings", "failures", "quarantined")  # as the `loads` view counts rows

_AXES_SHOWN, _NOTES_SHOWN = 12, 8


@dataclass(frozen=True)
class ImportSummary:
    """What an import read and stored. `str()` gives the text that the command prints."""

    files: int = 0  # that were accepted
    files_passed_over: int = 0  # since they hold no results
    rows: int = 0  # of the accepted files, less those passed over
    rows_passed_over: int = 0
    timings: int = 0  # this and the next two count only rows that were not stored already
    failures: int = 0
    quarantined: int = 0
    refusals: tuple[str, ...] = ()  # for each file that was refused, why
    targets: tuple[str, ...] = ()  # that gained timings or failures
    dry_run: bool = False
    branches: tuple[str, ...] = ()  # that gained timings or failures; the main history is `main`
    # A backfill does not describe each file. This counts the files that each remark is about.
    _notes: Counter[str] = field(default_factory=Counter, hash=False, repr=False)

    def __add__(self, other: Self) -> Self:
        totals = {name: value + getattr(other, name) for name, value in vars(self).items()}
        distinct = {name: tuple(sorted(set(totals[name]))) for name in ("targets", "branches")}
        return type(self)(**{**totals, **distinct, "dry_run": self.dry_run})

    def __str__(self) -> str:
        others = {"refused": len(self.refusals), "passed over": self.files_passed_over}
        rows = self.rows + self.rows_passed_over
        lines = [
            f"Read {pluralise(rows, 'row')} in {pluralise(self.files, 'file')}"
            + "".join(f"; {what} {pluralise(n, 'file')}" for what, n in others.items() if n)
            + "."
        ]
        if new := self.timings + self.failures + self.quarantined:
            verbs = ("Would store", "quarantine") if self.dry_run else ("Stored", "quarantined")
            lines.append(
                f"{verbs[0]} {pluralise(self.timings, 'timing')} and "
                f"{pluralise(self.failures, 'failure')}; "
                f"{verbs[1]} {pluralise(self.quarantined, 'row')}."
            )
        if repeats := self.rows - new:
            stored = f"{pluralise(repeats, 'row')} {'was' if repeats == 1 else 'were'} stored"
            lines.append(f"{'' if new else 'Nothing new: '}{stored} already.")
        if self.rows_passed_over:
            lines.append(f"Passed over {pluralise(self.rows_passed_over, 'row')}.")
        for note, count in self._notes.most_common(_NOTES_SHOWN):
            lines.append(f"In {pluralise(count, 'file')}: {note}")
        if (more := len(self._notes) - _NOTES_SHOWN) > 0:
            lines.append(
                f"There are {more:,} more remarks. `import --dry-run` describes each file."
            )
        if self.dry_run:
            lines.append("This was a dry run: nothing was stored.")
        elif self.quarantined:
            lines.append('Why: tilewright sql "SELECT source, line, reason FROM quarantine"')
        return "\n".join(lines)


@dataclass
class ImportTally:
    """The running counts of an import that is being read."""

    files: int = 0
    rows: int = 0
    passed_over: Counter[str] = field(default_factory=Counter)  # rows, by the reason
    files_passed_over: int = 0
    refusals: list[str] = field(default_factory=list)
    tails: "dict[str, FileTail]" = field(default_factory=dict)  # of the files on disk, by source
    devices: set[tuple[str, str]] = field(default_factory=set)  # each with its target first
    logs_files: bool = True  # if not, `notes` counts what the log would have said
    notes: Counter[str] = field(default_factory=Counter)

    def add(self, name: str, load: "Load") -> None:
        rows, passed_over = load.rows, +Counter(load.passed_over)
        self.files += 1
        self.rows += len(rows)
        self.passed_over += passed_over
        reasons = rows["quarantine_reason"]
        devices = rows["target", "device"].filter(reasons.is_null(), rows["branch"].is_null())
        self.devices.update(devices.drop_nulls().unique().iter_rows())
        if not self.logs_files:
            self.notes.update(notice for notice in load.notices if not notice.startswith("Target "))
            self.notes.update(f"Passed over {kind}." for kind in passed_over)
            return
        failures = int((reasons.is_null() & (rows["status"] != Status.OK.value)).sum())
        axes = ", ".join(load.axes[:_AXES_SHOWN]) or "none"
        if (more := len(load.axes) - _AXES_SHOWN) > 0:
            axes += f" and {more} more"
        lines = [
            f"{name} ({load.format}): {pluralise(len(rows) + passed_over.total(), 'row')}: "
            f"{pluralise(reasons.null_count() - failures, 'timing')}, "
            f"{pluralise(failures, 'failure')}, "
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
        if self.logs_files:
            log.info(f"Passed over: {why}")

    @property
    def counts(self) -> dict[str, Any]:
        """The counts under the names that the asset `imported_files` gives them."""
        return {
            "accepted": self.files,
            "refused": len(self.refusals),
            "files_passed_over": self.files_passed_over,
            "rows": self.rows,
            "rows_passed_over": self.passed_over.total(),
            **({"notes": dict(self.notes)} if self.notes else {}),
        }


def count_added(added: "pl.DataFrame") -> dict[str, Any]:
    """Count the rows that the `loads` view gained, and list where results were added."""
    with_results = added.filter(added["timings"] + added["failures"] > 0)
    counts: dict[str, Any] = {kind: int(added[kind].sum()) for kind in ROW_KINDS}
    return counts | {
        "targets": sorted(with_results["target"].unique()),
        "branches": sorted(with_results["branch"].fill_null(MAIN_BRANCH).unique()),
    }


def summarise(counts: Mapping[str, Any], refusals: Iterable[str], dry_run: bool) -> ImportSummary:
    """Join `ImportTally.counts` and `count_added`, which are the two import assets' metadata."""
    names = ("files_passed_over", "rows", "rows_passed_over", *ROW_KINDS)
    return ImportSummary(
        files=counts["accepted"],
        refusals=tuple(refusals),
        targets=tuple(counts["targets"]),
        branches=tuple(counts["branches"]),
        dry_run=dry_run,
        _notes=Counter(counts.get("notes", {})),
        **{name: counts[name] for name in names},
    )
