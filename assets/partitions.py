"""Defines the partitions: date x target up to the warehouse, and target alone after it."""

import datetime as dt

import dagster as dg

from tilewright.core.status import FIRST_DATE

TARGETS = dg.DynamicPartitionsDefinition(name="targets")


def days_until_today(timezone: str, days_ahead: int = 0) -> dg.MultiPartitionsDefinition:
    """Return the partitions of date x target, whose latest date is today in `timezone`."""
    dates = dg.DailyPartitionsDefinition(
        start_date=str(FIRST_DATE), timezone=timezone, end_offset=1 + days_ahead
    )
    return dg.MultiPartitionsDefinition({"date": dates, "target": TARGETS})


DAYS = days_until_today("UTC")


def day_key(date: dt.date, target: str) -> dg.MultiPartitionKey:
    return dg.MultiPartitionKey({"date": str(date), "target": target})


def split_day_key(key: str) -> tuple[dt.date, str]:
    date, _, target = key.partition("|")
    return dt.date.fromisoformat(date), target
