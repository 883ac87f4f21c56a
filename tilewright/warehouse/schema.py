"""Makes this release's tables and views, from the files in `sql/`."""

import tomllib
from functools import cache
from pathlib import Path

import duckdb
import polars as pl

from tilewright.core.files import stable_hash

SQL = Path(__file__).parents[1] / "sql"

Connection = duckdb.DuckDBPyConnection


def fetch_frame(connection: Connection, query: str, *parameters: object) -> pl.DataFrame:
    frame: pl.DataFrame = connection.sql(query, params=parameters or None).pl()
    return frame


def sql_literal(text: object) -> str:
    """A string literal, for the few statements that take no parameters."""
    return "'" + str(text).replace("'", "''") + "'"


@cache
def _scripts(pattern: str) -> list[str]:
    return [path.read_text() for path in sorted(SQL.glob(pattern))]


def step_sql(name: str) -> str:
    return _scripts(f"steps/{name}.sql")[0]


def version() -> int:
    return len(_scripts("migrations/*.sql"))


def tables_fingerprint() -> str:
    """Changes whenever a table does, or how one is filled. A database is then built anew."""
    return stable_hash(*(_scripts(f"{part}/*.sql") for part in ("migrations", "derived", "steps")))


def views_fingerprint() -> str:
    return stable_hash(_scripts("views/*.sql"), _scripts("columns.toml"))


def create_tables(connection: Connection) -> None:
    """The record's tables, as the migrations leave them, and those that are derived from them."""
    connection.begin()
    for script in (*_scripts("migrations/*.sql"), *_scripts("derived/*.sql")):
        connection.execute(script)
    connection.execute(f"CREATE TABLE schema_version AS SELECT {version()} AS version")
    connection.execute("CREATE TABLE record_files (name VARCHAR NOT NULL)")
    connection.commit()


def create_views(connection: Connection) -> None:
    connection.begin()
    for script in _scripts("views/*.sql"):
        connection.execute(script)
    connection.commit()


def comment_on_columns(connection: Connection) -> None:
    """Give each column of a view that has no comment yet the one in `columns.toml`."""
    comments = tomllib.loads(_scripts("columns.toml")[0])
    columns = connection.execute(
        """
        SELECT schema_name, table_name, column_name FROM duckdb_columns()
        WHERE comment IS NULL
            AND table_oid IN (SELECT view_oid FROM duckdb_views() WHERE NOT internal)
        """
    ).fetchall()
    statements = [
        f'COMMENT ON COLUMN {schema}.{view}."{column}" IS {sql_literal(comment)};'
        for schema, view, column in columns
        if (comment := comments.get(view, {}).get(column) or comments["common"].get(column))
    ]
    connection.execute(f"BEGIN; {''.join(statements)} COMMIT")
