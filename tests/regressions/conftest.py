import datetime as dt

import polars as pl
import pytest

from tilewright.warehouse import store
from tilewright.warehouse.home import Home
from tilewright.warehouse.reading import connect_readonly
from tilewright.warehouse.schema import fetch_frame


class Histories:
    """A warehouse of made-up series, which skips reading and validating files."""

    first_day = dt.date(2026, 1, 1)

    def __init__(self, folder):
        self.home = Home(folder)

    def rows(self, times, m=1, start=0, **columns):
        """A time a day. None is a gap, text a status; a callable column takes the day's number."""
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

    def ask(self, query):
        with connect_readonly(self.home) as connection:
            return fetch_frame(connection, query)

    def events(self):
        """Findings and suspects, with the number of the day on which each began."""
        return self.ask(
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
