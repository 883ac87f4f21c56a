"""Brings a database up to this release's tables and views, from the files in `sql/`."""

from functools import cache
from pathlib import Path

import duckdb
import polars as pl

from workloads.errors import TilewrightError
from workloads.files import digest

_HERE = Path(__file__).parent
SQL = _HERE / "_sql" if (_HERE / "_sql").is_dir() else _HERE.parent / "sql"  # wheel, or checkout

Connection = duckdb.DuckDBPyConnection


def fetch_frame(connection: Connection, query: str, *parameters: object) -> pl.DataFrame:
    frame: pl.DataFrame = connection.sql(query, params=parameters or None).pl()
    return frame


def _scripts(folder: Path) -> list[str]:
    return [path.read_text() for path in sorted(folder.glob("*.sql"))]


@cache
def fingerprint() -> str:
    """Changes whenever a table or a view does."""
    return digest(_scripts(SQL / "migrations"), _scripts(SQL / "views"))[:8]


def migrate(connection: Connection, migrations: Path = SQL / "migrations") -> None:
    """Apply the migrations that the database lacks, all or none. Version N has had the first N."""
    scripts = _scripts(migrations)
    connection.begin()
    connection.execute("CREATE TABLE IF NOT EXISTS schema_version (version INTEGER NOT NULL)")
    [(found,)] = connection.execute("SELECT count(*) FROM schema_version").fetchall()
    if found > len(scripts):
        raise TilewrightError(
            f"The warehouse has schema version {found}, and this release knows up to "
            f"{len(scripts)}. Upgrade Tilewright."
        )
    for version, script in enumerate(scripts[found:], found + 1):
        connection.execute(script)
        connection.execute("INSERT INTO schema_version VALUES (?)", [version])
    connection.commit()


def create_views(connection: Connection) -> None:
    for script in _scripts(SQL / "views"):
        connection.execute(script)
