"""What the two sides of a comparison are, and their times in pairs."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.warehouse.regressions.tables import SOLUTION_AXIS
from tilewright.warehouse.schema import Connection, fetch_frame

_SHOWN = 12  # of the values that a message offers


@dataclass(frozen=True)
class Sides:
    by: str  # date, version or target
    a: str
    b: str
    only: Mapping[str, str]  # column -> the value that both sides must have


def find_sides(
    connection: Connection, a: str, b: str, by: str | None, only: Mapping[str, str]
) -> Sides:
    """With no `by`, it is whichever column has both values."""
    known = {}
    for column in [by] if by else ["date", "version", "target"]:
        query = f"SELECT DISTINCT {column} FROM results WHERE {_has(only)} ORDER BY 1 DESC"
        values = connection.execute(query, list(only.values())).fetchall()
        known[column] = [str(value) for (value,) in values]
        found = [_spelled(name, known[column], column) for name in (a, b)]
        if found[0] and found[1]:
            if found[0] == found[1]:
                raise TilewrightError(f"Both sides are {found[0]}. Give two different {column}s.")
            return Sides(column, found[0], found[1], only)
    absent = [x for x in (a, b) if not any(_spelled(x, v, column) for column, v in known.items())]
    among = "".join(f" with {column} {value}" for column, value in only.items())
    cause = f"No results{among} are of {' or '.join(absent)}" if absent else "They are not alike"
    offers = [
        f"\n  {column}s: {', '.join(values[:_SHOWN])}{', ...' * (len(values) > _SHOWN)}"
        for column, values in known.items()
        if values
    ]
    cure = "Give two of one kind:" + "".join(offers) if offers else "Import or run some first."
    raise TilewrightError(f"Cannot compare {a} with {b}. {cause}. {cure}")


def _spelled(name: str, values: list[str], column: str) -> str | None:
    """As it is stored: in any case, and a version also by its number alone (6.3.4, rocm-6.3.4)."""
    if name in values:
        return name
    name = name.lower()
    fits = [v for v in values if v.lower() == name] or [
        v for v in values if column == "version" and v.lower().endswith((f"-{name}", f"_{name}"))
    ]
    return fits[0] if len(fits) == 1 else None


def _has(only: Mapping[str, str]) -> str:
    return " AND ".join(f"{column} = ?" for column in only) or "true"


def gather(connection: Connection, sides: Sides) -> None:
    """Make the table `compared`: each side's rows, at the version that last timed each problem."""
    connection.execute(
        f"""
        CREATE OR REPLACE TEMP TABLE compared AS
        SELECT {sides.by} = ? AS is_a, {"NULL::VARCHAR AS" * (sides.by == "target")} target,
            family, problem, config, method, device, status, time_us, samples_us,
            measured_at::DATE NOT BETWEEN date - 1 AND date + 1 AS is_late
        FROM measurements
        WHERE {sides.by} IN (?, ?) AND {_has(sides.only)}
            AND quarantine_reason IS NULL AND disturbed IS NOT TRUE AND status <> 'skipped'
        QUALIFY version IS NOT DISTINCT FROM
            arg_max(version, (coalesce(measured_at, date), load_id, line))
            OVER (PARTITION BY is_a, measurements.target, family, problem)
        """,
        [sides.a, sides.a, sides.b, *sides.only.values()],
    )


def natural_match(connection: Connection, sides: Sides) -> str:
    """Instances, unless the sides' configs cannot be expected to be the same ones."""
    [(has_solutions, shares_any, are_winners)] = connection.execute(
        """
        WITH instances AS (
            SELECT target, family, problem, bool_or(is_a) AS in_a, bool_or(NOT is_a) AS in_b,
                config, bool_or(method = 'cold') IS TRUE AS is_sampled
            FROM compared GROUP BY ALL
        ),
        problems AS (
            SELECT count(*) AS configs, greatest(count_if(in_a), count_if(in_b)) AS on_a_side
            FROM instances GROUP BY target, family, problem
        )
        SELECT bool_or(regexp_matches(config, ?)), bool_or(in_a AND in_b),
            NOT bool_or(is_sampled)
                AND (SELECT max(on_a_side) = 1 AND max(configs) = 2 FROM problems)
        FROM instances
        """,
        [SOLUTION_AXIS],
    ).fetchall()
    are_unlike = sides.by == "target" or has_solutions or are_winners or not shares_any
    return "problem" if are_unlike else "instance"


def pairs(connection: Connection, match: str) -> pl.DataFrame:
    """One row per instance, or per problem with each side's best. A side may be null."""
    key = ["target", "family", "problem", *["config"] * (match == "instance")]
    keys = ", ".join(key)
    either = ", ".join(f"coalesce(a.{name}, b.{name}) AS {name}" for name in [*key, "method"])
    same = " AND ".join(f"{{0}}.{name} IS NOT DISTINCT FROM {{1}}.{name}" for name in key)
    return fetch_frame(
        connection,
        f"""
        WITH instances AS (
            SELECT is_a, target, family, problem, config, method, median(time_us) AS time_us,
                flatten(list(coalesce(samples_us, [time_us]))) AS samples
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
            SELECT {either}, a.config AS config_a, b.config AS config_b,
                a.time_us AS time_a_us, b.time_us AS time_b_us,
                a.samples AS samples_a, b.samples AS samples_b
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


def caveats(connection: Connection, sides: Sides) -> list[str]:
    """What makes the two sides less alike than they seem."""
    rows = connection.execute(
        """
        SELECT list_sort(list(DISTINCT coalesce(method, 'unknown'))),
            list_sort(list(DISTINCT device) FILTER (device IS NOT NULL)), bool_or(is_late),
            list_sort(list(DISTINCT family))
        FROM compared WHERE status = 'ok' GROUP BY is_a ORDER BY is_a DESC
        """
    ).fetchall()
    if len(rows) < 2:
        return []
    methods, devices, late, families = zip(*rows, strict=True)
    notes = []
    if set(families[0]).isdisjoint(families[1]):
        named = " against ".join(map(", ".join, families))
        notes.append(f"Different families are not matched: {named}.")
    if methods[0] != methods[1]:
        named = " against ".join(map(", ".join, methods))
        notes.append(f"Timings of different methods are not matched: {named}.")
    if sides.by != "target" and all(devices) and devices[0] != devices[1]:
        notes.append(f"The devices differ: {' against '.join(map(', '.join, devices))}.")
    if sides.by == "date" and any(late):
        notes.append("Some rows were timed on another day than their date: see measured_at.")
    return notes
