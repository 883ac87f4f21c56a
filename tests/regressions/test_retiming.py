import datetime as dt

from tilewright.warehouse import record
from tilewright.warehouse.reading import connect_readonly
from tilewright.warehouse.regressions.tables import RETIMED_NOTE
from tilewright.warehouse.regressions.update import instances_to_retime


def store_today(histories, times):
    """Store today's times after five days of 10 us. Return the rows to time again, in order."""
    now = record.utc_now()
    today = (now.date() - histories.first_day).days
    past, rows = [], []
    for m, time in enumerate(times, 1):
        past += histories.rows([10] * 5, m, today - 5)
        rows += histories.rows([time], m, today, measured_at=now)
    histories.add(past + rows)
    with connect_readonly(histories.home) as connection:
        keys = instances_to_retime(connection, "h100", now.date())
    by_key = {(row["problem"], row["family"], row["config"]): row for row in rows}
    return [by_key[key] for key in keys]


def test_new_failures_and_then_the_worst_suspects_are_timed_again(histories):
    assert [row["m"] for row in store_today(histories, [10, 12, "crashed", 20, 8])] == [3, 4, 2]


def test_a_slow_device_is_confirmed_on_a_sample_of_its_series(histories):
    sample = store_today(histories, [13] * 400)
    assert len(sample) == 30
    later = sample[0]["measured_at"] + dt.timedelta(microseconds=1)
    histories.add([row | {"measured_at": later, "notes": RETIMED_NOTE} for row in sample])
    assert histories.events()["kind", "status", "series"].rows() == [("device", "open", 400)]
