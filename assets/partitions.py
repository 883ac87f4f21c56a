"""Defines the partitions: date x target up to the warehouse, and target alone after it."""

import datetime as dt

import dagster as dg

from tilewright.core.status import FIRST_DATE

TARGETS = dg.DynamicPartitionsDefinition(name="targets")
# The offset includes today and UTC's tomorrow, which is already today east of Greenwich.
DATES = dg.DailyPartitionsDefinition(start_date=str(FIRST_DATE), end_offset=2)
DAYS = dg.MultiPartitionsDefinition({"date": DATES, "target": TARGETS})


def day_key(date: dt.date, target: str) -> dg.MultiPartitionKey:
    return dg.MultiPartitionKey({"date": str(date), "target": target})


def split_day_key(key: str) -> tuple[dt.date, str]:
    date, _, target = key.partition("|")
    return dt.date.fromisoformat(date), target
