"""Creates this release's tables and views from the files in `sql/`, and fingerprints them."""

import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb

from tilewright.core.files import stable_hash

if TYPE_CHECKING:
    import polars as pl

SQL = Path(__file__).parents[1] / "sql"

# Raise this when the regression check's verdicts change, so that every database is rebuilt.
_REGRESSION_LOGIC_VERSION = 2
_SQL_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|--.*|[^\s'"-]+|-""")

Connection = duckdb.DuckDBPyConnection


def fetch_frame(connection: Connection, query: str, *parameters: object) -> "pl.DataFrame":
    frame: pl.DataFrame = connection.sql(query, params=parameters or None).pl()
    return frame


def sql_literal(text: object) -> str:
    """Return `text` as an SQL string literal, for the few statements that take no parameters."""
    return "'" + str(text).replace("'", "''") + "'"


@cache
def _scripts(pattern: str) -> list[str]:
    return [path.read_text() for path in sorted(SQL.glob(pattern))]


def step_sql(name: str) -> str:
    """Return the text of `sql/steps/NAME.sql`."""
    return _scripts(f"steps/{name}.sql")[0]


def version() -> int:
    """Return the schema version, which is the number of migrations."""
    return len(_scripts("migrations/*.sql"))


def tables_fingerprint() -> str:
    """Return a hash of the tables and of how they are filled. A change rebuilds the database."""
    scripts = (_scripts(f"{folder}/*.sql") for folder in ("migrations", "derived", "steps"))
    return stable_hash(_REGRESSION_LOGIC_VERSION, [_hash_sql(*group) for group in scripts])


def views_fingerprint() -> str:
    """Return a hash of the views and their columns' comments. A change recreates the views."""
    lines = _scripts("columns.toml")[0].splitlines()
    comments = [line for line in lines if line and not line.startswith("#")]
    return stable_hash(_hash_sql(*_scripts("views/*.sql")), comments)


@cache
def _hash_sql(*scripts: str) -> str:
    """Return a hash that ignores comments, indentation and line breaks."""
    tokens = _SQL_TOKEN.findall("\n".join(scripts))
    return stable_hash([token for token in tokens if not token.startswith("--")])


def create_tables(connection: Connection) -> None:
    """Create the record's tables by running the migrations, and then the derived tables."""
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
    """Give each uncommented column of a view its comment from `columns.toml`."""
    import tomllib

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
