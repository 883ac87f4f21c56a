"""Reads and writes the check's tables, for one device and a span of days."""

import datetime as dt
from dataclasses import dataclass, fields

import polars as pl

from tilewright.warehouse import schema
from tilewright.warehouse.regressions.baselines import WINDOW
from tilewright.warehouse.regressions.device import WHOLE_DEVICE
from tilewright.warehouse.regressions.events import EventState, SeriesEvent, first_tick
from tilewright.warehouse.regressions.points import points_from_measurements
from tilewright.warehouse.schema import Connection

RETIMED_NOTE = "timed again as a suspect"  # in the notes of such a row

# The name of an axis that holds a solution's id or name, in a config's JSON.
SOLUTION_AXIS = r'(?i)"(\w*_)?(sol|kernel|algo|config|name|winner|(id|idx|index|hash)\b)\w*":'
_RECENT = dt.timedelta(days=WINDOW + WINDOW // 2)
_OURS = "target = $target AND device IS NOT DISTINCT FROM $device"
_POINT = "subject, tick, method, version, time_us, muted, leader"


@dataclass(frozen=True)
class DeviceDays:
    connection: Connection
    target: str
    device: str | None
    since: dt.date
    until: dt.date  # the day after its last

    def _run(self, query: str, **parameters: object) -> None:
        self.connection.execute(query, parameters | {"target": self.target, "device": self.device})

    def _fetch(self, query: str, **parameters: object) -> pl.DataFrame:
        parameters |= {"target": self.target, "device": self.device}
        frame: pl.DataFrame = self.connection.sql(query, params=parameters).pl()
        return frame

    def new_points(self) -> pl.DataFrame:
        query, days = schema.step_sql("series_points"), {"since": self.since, "until": self.until}
        return points_from_measurements(
            self._fetch(query, **days, again=RETIMED_NOTE, solution_axis=SOLUTION_AXIS)
        )

    def history(self, subjects: pl.Series, method: str | None) -> pl.DataFrame:
        """Each series' window. Older days are searched only if recent ones do not fill it."""

        def latest(wanted: pl.Series, start: int, end: int) -> pl.DataFrame:
            self.connection.register("wanted", wanted.to_frame("subject"))
            query = f"""
                SELECT {_POINT} FROM series_points SEMI JOIN wanted USING (subject)
                WHERE {_OURS} AND method IS NOT DISTINCT FROM $method
                    AND tick >= {start} AND tick < {end}
                QUALIFY row_number() OVER (PARTITION BY subject ORDER BY tick DESC) <= {WINDOW}
                """
            return self._fetch(query, method=method)

        middle = first_tick(self.since - _RECENT)
        recent = latest(subjects, middle, first_tick(self.since))
        filled = recent.group_by("subject").len().filter(pl.col("len") == WINDOW)["subject"]
        short = subjects.filter(~subjects.is_in(filled.implode()))
        return recent if short.is_empty() else pl.concat([recent, latest(short, 0, middle)])

    def last_passes(self, subjects: pl.Series) -> pl.DataFrame:
        self.connection.register("wanted", subjects.to_frame("subject"))
        query = f"""
            SELECT {_POINT} FROM series_points SEMI JOIN wanted USING (subject)
            WHERE {_OURS} AND tick < {first_tick(self.since)}
            QUALIFY rank() OVER (PARTITION BY subject ORDER BY tick DESC) = 1
            """
        return self._fetch(query)

    def events(self, subjects: pl.Series) -> list[SeriesEvent]:
        """Theirs and the device's as they stood when the span began, less spikes that are over."""
        self.connection.register("wanted", subjects.to_frame("subject"))
        query = f"""
            SELECT {", ".join(field.name for field in fields(SeriesEvent))} FROM series_events
            WHERE {_OURS} AND as_of < {first_tick(self.since)}
                AND subject IN (FROM wanted UNION ALL SELECT {WHOLE_DEVICE}::UBIGINT)
            QUALIFY as_of = max(as_of) OVER (PARTITION BY kind, subject, method, raised)
                AND (state <> 'cleared' OR good_points = 1)
            ORDER BY raised
            """
        rows = self._fetch(query).to_dicts()
        for row in rows:
            row.update({name: tuple(cell) for name, cell in row.items() if isinstance(cell, list)})
            row["state"] = EventState(row["state"])
        return [SeriesEvent(**row) for row in rows]

    def forget(self) -> None:
        """Remove all that was concluded from the span's first day on."""
        for table, tick in (("points", "tick"), ("events", "as_of"), ("rows", "raised")):
            self._run(
                f"DELETE FROM series_{table} WHERE {_OURS} AND {tick} >= {first_tick(self.since)}"
            )

    def save(self, points: pl.DataFrame, events: list[SeriesEvent]) -> None:
        self.connection.register("judged", points.sort("tick"))
        place = "$target AS target, $device::VARCHAR AS device"
        self._run(f"INSERT INTO series_points BY NAME SELECT {place}, {_POINT} FROM judged")
        if not events:
            return
        types = schema.fetch_frame(self.connection, "FROM series_events LIMIT 0").schema
        columns = {
            f.name: [getattr(event, f.name) for event in events] for f in fields(SeriesEvent)
        }
        self.connection.register("judged", pl.DataFrame(columns, {n: types[n] for n in columns}))
        self._run(f"INSERT INTO series_events BY NAME SELECT {place}, * FROM judged")
        self._run(schema.step_sql("series_rows"), since=self.since, until=self.until)
