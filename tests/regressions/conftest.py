import datetime as dt

import polars as pl
import pytest

from tilewright.warehouse import store
from tilewright.warehouse.home import Home
from tilewright.warehouse.reading import connect_readonly
from tilewright.warehouse.schema import fetch_frame


class Histories:
    """Stores made-up series in a warehouse, without reading or validating files."""

    first_day = dt.date(2026, 1, 1)

    def __init__(self, folder):
        self.home = Home(folder)

    def rows(self, times, m=1, start=0, **columns):
        """Return a row for each day's time. None is a gap, and a string is a failure's status.

        A column given as a function is called with the day's number.
        """
        return [
            {
                "source": "made up",
                "line": day,
                "target": "h100",
                "family": "f",
                "m": m,
                "arch": "sm_90",
                "cu_count": 132,
                "op": "gemm",
                "dtype": "fp16",
                "problem": f"gemm:fp16:rcr:{m}x8x8",
                "config": '{"tile_m":16}',
                "date": self.first_day + dt.timedelta(day),
                "date_assumed": False,
                "version": f"v{day}",
                "status": time if isinstance(time, str) else "ok",
                "time_us": None if isinstance(time, str) else float(time),
                **{k: value(day) if callable(value) else value for k, value in columns.items()},
            }
            for day, time in enumerate(times, start)
            if time is not None
        ]

    def add(self, rows):
        frame = pl.DataFrame(rows, infer_schema_length=None)
        types = dict.fromkeys(("host", "raw", "quarantine_reason"), pl.String)
        types |= {"measured_at": pl.Datetime}
        absent = {name: pl.lit(None, kind) for name, kind in types.items() if name not in frame}
        return store.add_loads(self.home, [frame.with_columns(**absent)])

    def query(self, sql):
        with connect_readonly(self.home) as connection:
            return fetch_frame(connection, sql)

    def events(self):
        """Return the findings and suspects, with the number of the day on which each began."""
        return self.query(
            f"""
            SELECT *, date - DATE '{self.first_day}' AS day
            FROM (FROM regressions UNION ALL FROM suspects) ORDER BY date, id
            """
        )


@pytest.fixture
def histories(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path / "home"))
    return Histories(tmp_path / "home")


@pytest.fixture(scope="module")
def new_histories(tmp_path_factory):
    return lambda: Histories(tmp_path_factory.mktemp("home"))
