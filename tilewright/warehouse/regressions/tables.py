"""Reads and writes the regression check's tables."""

import datetime as dt
from dataclasses import dataclass, fields

import polars as pl

from tilewright.warehouse import schema
from tilewright.warehouse.regressions.baselines import WINDOW
from tilewright.warehouse.regressions.events import (
    WHOLE_DEVICE,
    EventState,
    SeriesEvent,
    first_tick,
)
from tilewright.warehouse.regressions.points import points_from_measurements
from tilewright.warehouse.schema import Connection

RETIMED_NOTE = "timed again as a suspect"  # in the `notes` of such a row

# Matches, in a config's JSON, the name of an axis that holds a solution's id or name.
SOLUTION_AXIS = r'(?i)"(\w*_)?(sol|kernel|algo|config|name|winner|(id|idx|index|hash)\b)\w*":'
_RECENT_DAYS = dt.timedelta(days=WINDOW + WINDOW // 2)
_ON_DEVICE = "target = $target AND device IS NOT DISTINCT FROM $device"
_POINT_COLUMNS = "subject, tick, method, version, time_us, muted, leader, anchor, anchor_start"


@dataclass(frozen=True)
class DeviceDays:
    """Gives access to the points and events of one device, for a range of days."""

    connection: Connection
    target: str
    device: str | None
    since: dt.date
    until: dt.date  # the day after the last

    def _execute(self, query: str, **parameters: object) -> None:
        self.connection.execute(query, parameters | {"target": self.target, "device": self.device})

    def _fetch(self, query: str, **parameters: object) -> pl.DataFrame:
        parameters |= {"target": self.target, "device": self.device}
        frame: pl.DataFrame = self.connection.sql(query, params=parameters).pl()
        return frame

    def new_points(self) -> pl.DataFrame:
        """Return the instances' points on these days, made from the measurements."""
        query, days = schema.step_sql("series_points"), {"since": self.since, "until": self.until}
        rows = self._fetch(query, **days, retimed_note=RETIMED_NOTE, solution_axis=SOLUTION_AXIS)
        return points_from_measurements(rows)

    def history(self, subjects: pl.Series, method: str | None) -> pl.DataFrame:
        """Return each series' last `WINDOW` points before these days.

        Old days are searched only for the series whose window the recent days do not fill.
        """

        def latest_points(wanted: pl.Series, start: int, end: int) -> pl.DataFrame:
            self.connection.register("wanted", wanted.to_frame("subject"))
            query = f"""
                SELECT {_POINT_COLUMNS} FROM series_points SEMI JOIN wanted USING (subject)
                WHERE {_ON_DEVICE} AND method IS NOT DISTINCT FROM $method
                    AND tick >= {start} AND tick < {end}
                QUALIFY row_number() OVER (PARTITION BY subject ORDER BY tick DESC) <= {WINDOW}
                """
            return self._fetch(query, method=method)

        recent_start = first_tick(self.since - _RECENT_DAYS)
        recent = latest_points(subjects, recent_start, first_tick(self.since))
        filled = recent.group_by("subject").len().filter(pl.col("len") == WINDOW)["subject"]
        unfilled = subjects.filter(~subjects.is_in(filled.implode()))
        if unfilled.is_empty():
            return recent
        return pl.concat([recent, latest_points(unfilled, 0, recent_start)])

    def last_passes(self, subjects: pl.Series) -> pl.DataFrame:
        """Return each series' last point before these days, with any method."""
        self.connection.register("wanted", subjects.to_frame("subject"))
        query = f"""
            SELECT {_POINT_COLUMNS} FROM series_points SEMI JOIN wanted USING (subject)
            WHERE {_ON_DEVICE} AND tick < {first_tick(self.since)}
            QUALIFY rank() OVER (PARTITION BY subject ORDER BY tick DESC) = 1
            """
        return self._fetch(query)

    def earlier_events(self, subjects: pl.Series) -> list[SeriesEvent]:
        """Return the series' and the device's events as they stood before these days.

        Spikes that are over are left out.
        """
        self.connection.register("wanted", subjects.to_frame("subject"))
        query = f"""
            SELECT {", ".join(field.name for field in fields(SeriesEvent))} FROM series_events
            WHERE {_ON_DEVICE} AND as_of < {first_tick(self.since)}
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

    def delete_from_start(self) -> None:
        """Delete the points and events of the first day and of all later ones."""
        start = first_tick(self.since)
        for table, tick in (("points", "tick"), ("events", "as_of"), ("rows", "raised")):
            self._execute(f"DELETE FROM series_{table} WHERE {_ON_DEVICE} AND {tick} >= {start}")

    def save(self, points: pl.DataFrame, events: list[SeriesEvent]) -> None:
        select = "BY NAME SELECT $target AS target, $device::VARCHAR AS device"
        self.connection.register("new_points", points.sort("tick"))
        self._execute(f"INSERT INTO series_points {select}, {_POINT_COLUMNS} FROM new_points")
        if not events:
            return
        types = schema.fetch_frame(self.connection, "FROM series_events LIMIT 0").schema
        names = [field.name for field in fields(SeriesEvent)]
        columns = {name: [getattr(event, name) for event in events] for name in names}
        frame = pl.DataFrame(columns, {name: types[name] for name in names})
        self.connection.register("new_events", frame)
        self._execute(f"INSERT INTO series_events {select}, * FROM new_events")
        self._execute(schema.step_sql("series_rows"), since=self.since, until=self.until)
