"""Compares two dates, versions, targets or branches, and gives each pair of times a verdict."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.warehouse import significance
from tilewright.warehouse.home import MAIN_BRANCH
from tilewright.warehouse.regressions.tables import SOLUTION_AXIS
from tilewright.warehouse.schema import Connection, fetch_frame, sql_literal

MODERATED_T = "moderated-t"

_MAX_LISTED = 12  # values in an error message
_MIN_RUNS = 4  # rows on both sides together
_ROWS = f"""(
    SELECT * REPLACE (coalesce(branch, '{MAIN_BRANCH}') AS branch) FROM measurements
    WHERE quarantine_reason IS NULL AND status <> 'skipped'
)"""


@dataclass(frozen=True)
class ComparisonSides:
    """Names the two things to compare."""

    by: str  # date, version, target or branch
    a: str
    b: str
    only: Mapping[str, str]  # column -> the value that both sides must have
    branches: tuple[str, str]  # where each side's rows are: a branch's name, or MAIN_BRANCH


def find_sides(
    connection: Connection,
    names: tuple[str, str],
    by: str | None,
    only: Mapping[str, str],
    branch: str | None = None,
) -> ComparisonSides:
    """Return the sides that two names stand for. By default `by` is the column that has both.

    Side B's rows come from `branch`, if that is given. Otherwise a side's rows are those of the
    main history, or else of the branch that last stored such rows.
    """
    known = {}
    for column in [by] if by else ["date", "version", "target", "branch"]:
        query = f"""
            SELECT {column}::VARCHAR,
                list(branch ORDER BY branch <> '{MAIN_BRANCH}', loaded_at DESC)
            FROM (
                SELECT {column}{", branch" * (column != "branch")}, max(loaded_at) AS loaded_at
                FROM {_ROWS} WHERE {_filter_sql(only)} GROUP BY ALL
            )
            GROUP BY 1 ORDER BY 1 DESC
        """
        branches = dict(connection.execute(query, list(only.values())).fetchall())
        known[column] = list(branches)
        a, b = (_stored_spelling(name, known[column], column) for name in names)
        if a and b:
            if branch and branch not in branches[b]:
                raise TilewrightError(
                    f"The branch {branch} has no results of {b}. "
                    f"Leave out --branch, or give one of: {', '.join(branches[b])}."
                )
            sources = branches[a][0], branch or branches[b][0]
            if a == b and sources[0] == sources[1]:
                cure = f", or --branch {branches[b][1]}" if len(branches[b]) > 1 else ""
                raise TilewrightError(
                    f"Both sides are {a}. Give two different {column} values{cure}."
                )
            return ComparisonSides(column, a, b, only, sources)
    absent = [
        name
        for name in names
        if not any(_stored_spelling(name, values, column) for column, values in known.items())
    ]
    among = "".join(f" with {column} {value}" for column, value in only.items())
    cause = f"There are no results{among} for {' or '.join(absent)}"
    cause = cause if absent else "They are of different kinds"
    choices = [
        f"\n  {column}{'e' * (column == 'branch')}s: {', '.join(values[:_MAX_LISTED])}"
        + ", ..." * (len(values) > _MAX_LISTED)
        for column, values in known.items()
        if values
    ]
    cure = "Give two of one kind:" + "".join(choices) if choices else "Import or run some first."
    raise TilewrightError(f"Cannot compare {' with '.join(names)}. {cause}. {cure}")


def _stored_spelling(name: str, values: list[str], column: str) -> str | None:
    """Return the one stored value that `name` matches, ignoring case, or None.

    A version also matches by its number alone: 6.3.4 finds rocm-6.3.4.
    """
    if name in values:
        return name
    name = name.lower()
    matches = [v for v in values if v.lower() == name] or [
        v for v in values if column == "version" and v.lower().endswith((f"-{name}", f"_{name}"))
    ]
    return matches[0] if len(matches) == 1 else None


def _filter_sql(only: Mapping[str, str]) -> str:
    return " AND ".join(f"{column} = ?" for column in only) or "true"


def _create_compared_table(connection: Connection, sides: ComparisonSides) -> None:
    """Create `compared`: each side's rows, at the version that last timed each problem."""
    is_side = f"({sides.by} = ? AND branch = ?)"
    a, b = zip((sides.a, sides.b), sides.branches, strict=True)
    # The main history as a whole is too large to compare, so it is cut to the branch's problems.
    branch = next((name for name in sides.branches if name != MAIN_BRANCH), "")
    problems = (
        f"SELECT (target, family, problem) FROM measurements WHERE branch = {sql_literal(branch)}"
    )
    is_relevant = f"(stored.target, family, problem) IN ({problems})"
    connection.execute(
        f"""
        CREATE OR REPLACE TEMP TABLE compared AS
        SELECT {is_side} AS is_a, {"NULL::VARCHAR AS" * (sides.by == "target")} target,
            family, problem, config, method, device, status, time_us, samples_us,
            measured_at::DATE NOT BETWEEN date - 1 AND date + 1 AS is_timed_another_day
        FROM {_ROWS} AS stored
        WHERE {sides.by} IN (?, ?) AND ({is_side} OR {is_side}) AND {_filter_sql(sides.only)}
            AND disturbed IS NOT TRUE
            AND {is_relevant if sides.by == "branch" and MAIN_BRANCH in sides.branches else "true"}
        QUALIFY version IS NOT DISTINCT FROM
            arg_max(version, (coalesce(measured_at, date), load_id, line))
            OVER (PARTITION BY is_a, stored.target, family, problem)
        """,
        [*a, sides.a, sides.b, *a, *b, *sides.only.values()],
    )


def _default_match(connection: Connection, sides: ComparisonSides) -> str:
    """Return "instance", or "problem" if the sides cannot be expected to share their configs."""
    [(has_solution_ids, shares_instances, are_winner_tables)] = connection.execute(
        """
        WITH instances AS (
            SELECT target, family, problem, bool_or(is_a) AS in_a, bool_or(NOT is_a) AS in_b,
                config, bool_or(method = 'cold') IS TRUE AS is_sampled
            FROM compared GROUP BY ALL
        ),
        problems AS (
            SELECT count(*) AS configs, greatest(count_if(in_a), count_if(in_b)) AS configs_per_side
            FROM instances GROUP BY target, family, problem
        )
        SELECT bool_or(regexp_matches(config, ?)), bool_or(in_a AND in_b),
            NOT bool_or(is_sampled)
                AND (SELECT max(configs_per_side) = 1 AND max(configs) = 2 FROM problems)
        FROM instances
        """,
        [SOLUTION_AXIS],
    ).fetchall()
    configs_differ = (
        sides.by == "target" or has_solution_ids or are_winner_tables or not shares_instances
    )
    return "problem" if configs_differ else "instance"


def _pair_times(connection: Connection, match: str) -> pl.DataFrame:
    """Return one row per instance, or per problem with each side's best. A side may be null."""
    key = ["target", "family", "problem", *["config"] * (match == "instance")]
    keys = ", ".join(key)
    coalesced_key = ", ".join(
        f"coalesce(a.{name}, b.{name}) AS {name}" for name in [*key, "method"]
    )
    same = " AND ".join(f"{{0}}.{name} IS NOT DISTINCT FROM {{1}}.{name}" for name in key)
    return fetch_frame(
        connection,
        f"""
        WITH instances AS (
            SELECT is_a, target, family, problem, config, method, median(time_us) AS time_us,
                flatten(list(coalesce(samples_us, [time_us]))) AS samples, list(time_us) AS times
            FROM compared ANTI JOIN (
                SELECT is_a AS side, target AS t, family AS f, problem AS p, config AS c
                FROM compared WHERE status = 'wrong'  -- a fast wrong answer must never win
            ) ON (is_a, family, problem, config) = (side, f, p, c) AND target IS NOT DISTINCT FROM t
            WHERE status = 'ok' GROUP BY ALL
        ),
        best AS (
            FROM instances
            QUALIFY 1 = row_number()
                OVER (PARTITION BY is_a, {keys}, method ORDER BY time_us, config)
        ),
        paired AS (
            SELECT {coalesced_key}, a.config AS config_a, b.config AS config_b,
                a.time_us AS time_a_us, b.time_us AS time_b_us,
                a.samples AS samples_a, b.samples AS samples_b,
                a.times AS times_a, b.times AS times_b
            FROM (FROM best WHERE is_a) AS a FULL JOIN (FROM best WHERE NOT is_a) AS b
                ON {same.format("a", "b")} AND a.method IS NOT DISTINCT FROM b.method
        ),
        failed AS (
            SELECT {keys}, bool_or(is_a) AS failed_a, bool_or(NOT is_a) AS failed_b
            FROM compared WHERE status <> 'ok' GROUP BY ALL
        )
        SELECT paired.*, failed_a, failed_b
        FROM paired LEFT JOIN failed ON {same.format("paired", "failed")}
        """,
    )


def _find_caveats(connection: Connection, sides: ComparisonSides) -> list[str]:
    """Return a note for each way in which the sides are less comparable than they seem."""
    rows = connection.execute(
        """
        SELECT list_sort(list(DISTINCT coalesce(method, 'unknown'))),
            list_sort(list(DISTINCT device) FILTER (device IS NOT NULL)),
            bool_or(is_timed_another_day), list_sort(list(DISTINCT family))
        FROM compared WHERE status = 'ok' GROUP BY is_a ORDER BY is_a DESC
        """
    ).fetchall()
    if len(rows) < 2:
        return []
    methods, devices, timed_another_day, families = zip(*rows, strict=True)
    notes = []
    if set(families[0]).isdisjoint(families[1]):
        named = " against ".join(map(", ".join, families))
        notes.append(f"Different families are not matched: {named}.")
    if methods[0] != methods[1]:
        named = " against ".join(map(", ".join, methods))
        notes.append(f"Timings of different methods are not matched: {named}.")
    if sides.by != "target" and all(devices) and devices[0] != devices[1]:
        notes.append(f"The devices differ: {' against '.join(map(', '.join, devices))}.")
    if sides.by == "date" and any(timed_another_day):
        notes.append("Some rows were timed on another day than their date: see measured_at.")
    return notes


VERDICTS = (
    "slower", "faster", "same", "too_few_samples", "untested",
    "failed_in_a", "failed_in_b", "only_in_a", "only_in_b",
)  # fmt: skip


@dataclass(frozen=True)
class ComparisonCriteria:
    """Says when a difference counts as a change."""

    test: str = MODERATED_T
    correction: str = "bonferroni"
    alpha: float = 0.01
    min_effect: float = 2.0  # percent


@dataclass(frozen=True)
class Comparison:
    """Holds a comparison's pairs, each with its speed-up and verdict."""

    sides: ComparisonSides
    match: str
    rows: pl.DataFrame  # slowest first. A `speedup` above 1 means that B is faster
    caveats: list[str]

    def summary(self) -> dict[str, Any]:
        """Return the geometric mean speed-up with its interval, and the count of each verdict."""
        ratios = self.rows["speedup"].drop_nulls()
        changed = self.rows.filter(pl.col("verdict").is_in(["slower", "faster"]))["speedup"]
        interval = significance.geomean_interval(ratios.to_numpy()) if len(ratios) > 1 else None
        low, high = interval or (None, None)
        counts = dict(self.rows["verdict"].value_counts().rows())
        return {
            "by": self.sides.by,
            "a": self.sides.a,
            "b": self.sides.b,
            "match": self.match,
            "matched": len(ratios),
            "geomean_speedup": _geomean(ratios),
            "interval_low": low,
            "interval_high": high,
            "geomean_of_significant": _geomean(changed),
            **{verdict: counts.get(verdict, 0) for verdict in VERDICTS},
            "branch_a": self.sides.branches[0],
            "branch_b": self.sides.branches[1],
        }

    def why_gate_fails(self) -> str | None:
        """Return why B must not be merged, or None. A comparison that tested nothing fails too."""
        counts = Counter(self.rows["verdict"])
        if counts["slower"] or counts["failed_in_b"]:
            return f"{counts['slower']:,} slower and {counts['failed_in_b']:,} failing in B."
        if counts["faster"] or counts["same"]:
            return None
        if counts["untested"] or counts["too_few_samples"]:
            return "No pair has enough repeats to be tested. Time each side about five times."
        return "Nothing was timed, undisturbed, on both sides. Time the same instances on each."


def _geomean(ratios: pl.Series) -> float | None:
    return float(np.exp(np.log(ratios.to_numpy()).mean())) if len(ratios) else None


def compare(
    connection: Connection, sides: ComparisonSides, match: str | None, criteria: ComparisonCriteria
) -> Comparison:
    """Pair the sides' times by `match` (instance or problem), and test each pair."""
    _create_compared_table(connection, sides)
    match = match or _default_match(connection, sides)
    rows = give_verdicts(_pair_times(connection, match), criteria)
    caveats = _find_caveats(connection, sides)
    is_unproven = pl.col("verdict").is_in(["same", "untested", "too_few_samples"])
    if count := len(
        rows.filter(is_unproven, pl.col("speedup") < 1 / max(1.1, 1 + criteria.min_effect / 100))
    ):
        caveats.append(
            "Pairs that look over 10% slower, but are too noisy or have too few repeats to tell: "
            f"{count:,}. Time them more often, or on a quieter device."
        )
    return Comparison(sides, match, rows, caveats)


def give_verdicts(pairs: pl.DataFrame, criteria: ComparisonCriteria) -> pl.DataFrame:
    """Return the pairs, slowest first, each with its speed-up, p-value and verdict."""
    rows = _with_p_values(pairs, criteria)
    speedup, effect = pl.col("speedup"), 1 + criteria.min_effect / 100
    is_significant = pl.col("p_corrected") <= criteria.alpha
    verdict = (
        pl.when(pl.col("time_a_us").is_null())
        .then(pl.when("failed_a").then(pl.lit("failed_in_a")).otherwise(pl.lit("only_in_b")))
        .when(pl.col("time_b_us").is_null())
        .then(pl.when("failed_b").then(pl.lit("failed_in_b")).otherwise(pl.lit("only_in_a")))
        .when(pl.col("p_value").is_null())
        .then(pl.lit("untested"))
        .when(is_significant & (speedup > effect))
        .then(pl.lit("faster"))
        .when(is_significant & (speedup < 1 / effect))
        .then(pl.lit("slower"))
        .when(~is_significant & (pl.col("min_p") > criteria.alpha))
        .then(pl.lit("too_few_samples"))
        .otherwise(pl.lit("same"))
    )
    rows = rows.with_columns(speedup=pl.col("time_a_us") / pl.col("time_b_us")).select(
        *("target", "family", "problem", "method", "config_a", "config_b"),
        *("time_a_us", "time_b_us", "speedup"),
        pl.col("samples_a", "samples_b").list.len(),
        *("p_value", "p_corrected"),
        verdict=verdict,
    )
    order = ("speedup", "verdict", "target", "family", "problem", "config_a", "config_b", "method")
    return rows.sort(order, nulls_last=True)


def _with_p_values(rows: pl.DataFrame, criteria: ComparisonCriteria) -> pl.DataFrame:
    """Add each pair's p-value, its corrected value, and the smallest that it could have had."""

    def select(condition: pl.Expr, columns: pl.Expr) -> tuple[list[int], list[Any]]:
        positions = rows.select(condition.fill_null(False).arg_true()).to_series()
        return positions.to_list(), rows[positions].select(columns).rows()

    samples, times = pl.col("samples_a", "samples_b"), pl.col("times_a", "times_b")
    has_samples = pl.all_horizontal(samples.list.len() >= 2)
    p, min_p = np.full((2, len(rows)), np.nan)
    if criteria.test == MODERATED_T:
        # Samples of one run share that run's noise, so whole rows are the repeats if possible.
        has_runs = pl.sum_horizontal(times.list.len()) >= _MIN_RUNS
        for condition, values in ((has_runs, times), (~has_runs, samples)):
            tested, pairs = select(has_samples & condition, values)
            if tested:
                p[tested] = significance.moderated_t_p_values(pairs, within_runs=values is samples)
    else:
        tested, pairs = select(has_samples, samples)
        p[tested], min_p[tested] = significance.p_values(criteria.test, pairs)
    if criteria.correction == "bonferroni":
        min_p = significance.correct_p_values(min_p, criteria.correction)
    columns = {
        "p_value": p,
        "p_corrected": significance.correct_p_values(p, criteria.correction),
        "min_p": min_p,
    }
    return rows.with_columns(pl.Series(*column, nan_to_null=True) for column in columns.items())
