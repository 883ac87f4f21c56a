"""Replays a recorded table in place of a device, to try samplers and learners with no GPU."""

import hashlib
import json
from collections import Counter
from pathlib import Path

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.families import is_vendor
from tilewright.core.files import atomic_write_text, format_header
from tilewright.core.instances import parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem
from tilewright.core.plans import Plan
from tilewright.core.status import RESULTS_VERSION, Status
from tilewright.core.targets import Target
from tilewright.sampling.daily.op_space import Candidate, OpSearchSpace, mix_suites
from tilewright.suites.base import Suite
from tilewright.warehouse import queries
from tilewright.warehouse.loads import ImportOverrides, read_load
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.daily.search_space import ProblemFilter, SearchSpace
from tilewright.workflows.project import Project

REPLAYED = "replayed"  # the `method` of every row that a replay stores

_INSTANCE = ["problem", "family", "config"]


class Recording:
    """Holds one outcome for each instance of a table: its median time, or else its failure."""

    def __init__(self, path: Path, target: Target) -> None:
        load = read_load(path, ImportOverrides(target=target))
        if reason := load.rejection_reason:
            raise TilewrightError(reason)
        self.path = path
        with path.open("rb") as file:
            self.digest = hashlib.file_digest(file, "sha256").hexdigest()
        rows = load.rows.filter(pl.col("quarantine_reason").is_null())
        rows = rows.filter(pl.col("version") == pl.col("version").last().over("family"))
        self.versions = dict(rows.select("family", "version").unique().sort("family").iter_rows())
        failed_last = pl.col("status").sort_by(pl.col("status") != Status.OK.value)
        outcomes = rows.group_by(_INSTANCE).agg(
            failed_last.first(), pl.col("time_us").median(), pl.col("error", "occupancy").first()
        )
        parts = outcomes.sort(_INSTANCE).partition_by("problem")
        self._by_problem = {parse_problem(part["problem"][0]): part for part in parts}

    def search_space(self, problem_filter: ProblemFilter) -> SearchSpace:
        """Return the table's problems, limited to the suites that the user named, if any."""
        suites = [Suite("table", "", dict.fromkeys(self._by_problem, 1.0))]
        if problem_filter.suites_are_named:
            suites = [source.load() for source in problem_filter.suites]

        def candidates(problem: Problem) -> list[Candidate]:
            rows = self._by_problem[problem].select("family", "config").iter_rows()
            wanted = (row for row in rows if problem_filter.allows_family(row[0]))
            return [Candidate(family, parse_config(config)) for family, config in wanted]

        spaces = {}
        for op, weights in mix_suites(suites).items():
            recorded = {p: weight for p, weight in weights.items() if p in self._by_problem}
            families = {f for p in recorded for f in self._by_problem[p]["family"].unique()}
            families = set(filter(problem_filter.allows_family, families))
            if families and op in problem_filter.ops:
                spaces[op] = OpSearchSpace(
                    recorded,
                    candidates,
                    not all(map(is_vendor, families)),
                    candidates_only=True,
                    baselines=lambda p: [c for c in candidates(p) if is_vendor(c.family)],
                )
        if not spaces:
            raise TilewrightError(f"{self.path} has no rows for the suites, op and family asked.")
        return SearchSpace(spaces, {}, {})

    def play(self, plan: Plan, journal: Path) -> Counter[str]:
        """Append each instance's recorded outcome to the journal, and count them by status."""
        constants = {
            **format_header("results", RESULTS_VERSION),
            "date": str(plan.date),
            "target": plan.target.name,
            "arch": plan.target.arch,
            "cu_count": plan.target.cu_count,
            "method": REPLAYED,
            "notes": f"replayed from {self.path.name}",
        }
        wanted = pl.DataFrame([i.key for i in plan.instances], _INSTANCE, orient="row")
        recorded = pl.concat(self._by_problem[p] for p in {i.problem for i in plan.instances})
        rows = wanted.join(recorded, _INSTANCE, maintain_order="left")
        lines = (
            json.dumps({**constants, "version": self.versions[row["family"]], **row}) + "\n"
            for row in rows.iter_rows(named=True)
        )
        atomic_write_text(
            journal, (journal.read_text() if journal.exists() else "") + "".join(lines)
        )
        return Counter(rows["status"])


def open_recording(project: Project, path: Path, target: Target) -> Recording:
    """Read a table to replay. Raises if the target has real timings, which it would pollute."""
    with connect_readonly(project.home) as connection:
        measured_rows = queries.count_other_methods(connection, target.name, REPLAYED)
    if measured_rows:
        raise TilewrightError(
            f"{target.name} holds {measured_rows:,} rows that were not replayed, and a replay "
            "would be mixed up with them. Set TILEWRIGHT_HOME to another folder for it."
        )
    if not path.is_file():
        raise TilewrightError(f"There is no file {path} to replay.")
    return Recording(path, target)
