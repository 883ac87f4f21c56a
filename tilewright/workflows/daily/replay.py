"""Replays a recorded table in place of a device, to try samplers and learners with no GPU."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

import polars as pl

from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.errors import TilewrightError, UsageError
from tilewright.core.families import Family, is_vendor
from tilewright.core.files import atomic_write_text, format_header, stable_hash
from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem
from tilewright.core.plans import Plan
from tilewright.core.servers import baselines_of
from tilewright.core.solutions import FIRST_CHOICE
from tilewright.core.status import RESULTS_VERSION, Status
from tilewright.core.targets import BUILT_IN_TARGETS, Target
from tilewright.formats.problems import ReadOptions
from tilewright.sampling.daily.op_space import Candidate, OpSearchSpace, mix_suites
from tilewright.suites.base import Suite
from tilewright.suites.fitting import DimOrders, in_stored_order
from tilewright.warehouse import queries
from tilewright.warehouse.assign_targets import UNKNOWN
from tilewright.warehouse.loads import ImportOverrides, read_load
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.daily.options import RunOptions
from tilewright.workflows.daily.search_space import ProblemFilter, SearchSpace
from tilewright.workflows.project import Project

REPLAYED = "replayed"  # the `method` of every row that a replay stores

_INSTANCE = ["problem", "family", "config"]
_DETAILS = ("error", "occupancy", "programs", "flops", "bytes", "device")


class Recording:
    """Holds one outcome for each instance of a table: its median time, or else its failure."""

    def __init__(self, path: Path, target: Target, options: ReadOptions, orders: DimOrders) -> None:
        self.path, rows = path, _valid_rows(path, ImportOverrides(target, defaults=options))
        with path.open("rb") as file:
            self.digest = hashlib.file_digest(file, "sha256").hexdigest()
        if options != ReadOptions():
            self.digest = stable_hash(self.digest, repr(options))
        rows = rows.filter(pl.col("version") == pl.col("version").last().over("family"))
        self.versions = dict(rows.select("family", "version").unique().sort("family").iter_rows())
        keys, orders = {}, dict(orders)
        for key in rows["problem"].unique(maintain_order=True):
            variant = (problem := parse_problem(key)).variant
            orders.setdefault((problem.op, frozenset(variant.dims)), variant.dims)
            keys[key] = in_stored_order(problem, orders).key
        rows = rows.with_columns(pl.col("problem").replace(keys), bytes="bytes_moved")
        failed_last = pl.col("status").sort_by(pl.col("status") != Status.OK.value)
        outcomes = rows.group_by(_INSTANCE).agg(
            failed_last.first(), pl.col("time_us").median(), pl.col(_DETAILS).first()
        )
        parts = outcomes.sort(_INSTANCE).partition_by("problem")
        self._by_problem = {parse_problem(part["problem"][0]): part for part in parts}
        forms = {
            (name, problem.op, problem.variant.named_dims)
            for problem, part in self._by_problem.items()
            for name in part["family"].unique()
        }
        # These only name each family's op and sizes. Its configs are the table's.
        self.families = [Family(name, op, (), (), dims=dims) for name, op, dims in sorted(forms)]

    def search_space(self, problem_filter: ProblemFilter) -> SearchSpace:
        """Return the table's problems, limited to the suites that the user named, if any."""
        suites = [Suite("table", "", dict.fromkeys(self._by_problem, 1.0))]
        if problem_filter.suites_are_named:
            suites = [source.load() for source in problem_filter.suites]

        @cache
        def candidates(problem: Problem) -> list[Candidate]:
            rows = self._by_problem[problem].select("family", "config").iter_rows()
            wanted = (row for row in rows if problem_filter.allows_family(row[0]))
            return [Candidate(family, parse_config(config)) for family, config in wanted]

        def baselines(problem: Problem) -> list[Candidate]:
            named = {
                Candidate(name, config).key
                for name in self.versions
                if (defaults := baselines_of(name))
                for config in defaults(problem, problem_filter.target)
            }
            vendors = filter(is_vendor, self.versions)
            named.update((name, c.key) for name in vendors for c in (Config(), FIRST_CHOICE))
            return [c for c in candidates(problem) if c.key in named] if named else []

        spaces = {}
        for op, weights in mix_suites(suites).items():
            recorded = {p: w for p, w in weights.items() if p in self._by_problem and candidates(p)}
            if recorded and op in problem_filter.ops:
                families = (family for family in self.families if family.op == op)
                spaces[op] = OpSearchSpace(
                    recorded,
                    candidates,
                    is_tunable=any(c.config.items for p in recorded for c in candidates(p)),
                    candidates_only=True,
                    families={f.name: BUILT_IN_FAMILIES.get(f.name, f) for f in families},
                    baselines=baselines,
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


def _valid_rows(
    path: Path, overrides: ImportOverrides, known: Mapping[str, Target] = BUILT_IN_TARGETS
) -> pl.DataFrame:
    if not path.is_file():
        raise TilewrightError(f"There is no file {path} to replay.")
    load = read_load(path, overrides, known)
    if reason := load.rejection_reason:
        raise TilewrightError(reason)
    return load.rows.filter(pl.col("quarantine_reason").is_null())


def _table_options(options: RunOptions) -> ReadOptions:
    """Return how to read the table. Without `--dims`, `--op` only chooses among its ops."""
    return options.read_options if options.dims else replace(options.read_options, op=None)


def recorded_target(project: Project, options: RunOptions) -> Target:
    """Return the device that the table to replay says it is from. Raises unless it names one."""
    path, overrides = Path(str(options.replay)), ImportOverrides(defaults=_table_options(options))
    rows = _valid_rows(path, overrides, project.known_targets())
    found = rows.select("target", "arch", "cu_count").unique().rows()
    if len(found) != 1 or found[0][0] == UNKNOWN:
        raise UsageError(f"--replay needs --target, since {path} does not name one device.")
    return project.known_targets().get(found[0][0]) or Target(*found[0])


def open_recording(project: Project, options: RunOptions, target: Target) -> Recording:
    """Read a table to replay. Raises if the target has real timings, which it would pollute."""
    with connect_readonly(project.home) as connection:
        measured_rows = queries.count_other_methods(connection, target.name, REPLAYED)
        orders = queries.dim_orders(connection)
    if measured_rows:
        raise TilewrightError(
            f"{target.name} holds {measured_rows:,} rows that were not replayed, and a replay "
            "would be mixed up with them. Set TILEWRIGHT_HOME to another folder for it."
        )
    return Recording(Path(str(options.replay)), target, _table_options(options), orders)
