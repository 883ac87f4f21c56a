"""Generates rocFFT's 36 performance suites from their rules.

The rows keep rocFFT's order, repeats and mistakes, so that results stay comparable with rocFFT's.
Every function here accepts a suite's name in any case, with or without `fft/`.
"""

from collections.abc import Iterator

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.suites.base import Suite
from tilewright.suites.fft.catalog import DISTRIBUTED, FFT_SUITES
from tilewright.suites.fft.rows import COLUMNS, Row

__all__ = ["COLUMNS", "FFT_SUITES"]

FFT_PREFIX = "fft/"

_NAME_BY_LOWER_CASE = {name.lower(): name for name in FFT_SUITES}


def fft_suite(name: str) -> Suite:
    """Return a suite's distinct problems. Each has weight 1, as repeats only come from overlaps."""
    name = _canonical_name(name)
    description, rows = FFT_SUITES[name]
    return Suite(FFT_PREFIX + name, description, {row.problem: 1.0 for row in rows()})


def count_fft_problems(name: str) -> int:
    """Return the number of a suite's distinct problems, without building them."""
    return len({(row.kind, row.lengths, row.batch, row.strides) for row in fft_rows(name)})


def fft_rows(name: str, devices: int = 1, ranks: int = 1) -> Iterator[Row]:
    """Return a suite's rows in order. Only a distributed suite accepts several devices or ranks."""
    name = _canonical_name(name)
    rows = FFT_SUITES[name].rows()
    if (devices, ranks) == (1, 1):
        return rows
    if min(devices, ranks) < 1:
        raise TilewrightError(f"Cannot use {devices} devices and {ranks} ranks. Give 1 or more.")
    if name not in DISTRIBUTED:
        raise TilewrightError(
            f"{FFT_PREFIX}{name} runs on one device. Leave out the counts of devices and ranks, or "
            f"choose from: {', '.join(FFT_PREFIX + other for other in DISTRIBUTED)}."
        )
    return (row._replace(devices=devices, ranks=ranks) for row in rows)


def fft_table(name: str) -> list[dict[str, str]]:
    """Return a suite's rows in order, each as a dict with the keys `COLUMNS`."""
    name = _canonical_name(name)
    return [row.columns(name) for row in FFT_SUITES[name].rows()]


def one_device_note(name: str) -> str | None:
    """Return the note for results of a distributed FFT suite timed on one device, or None."""
    name = _NAME_BY_LOWER_CASE.get(_normalise(name), name)
    if name not in DISTRIBUTED:
        return None
    return f"{FFT_PREFIX}{name} is meant for {DISTRIBUTED[name]}; timed on one device"


def _normalise(name: str) -> str:
    return name.strip().lower().removeprefix(FFT_PREFIX)


def _canonical_name(name: str) -> str:
    if _normalise(name) not in _NAME_BY_LOWER_CASE:
        raise unknown_name_error("FFT suite", name, (FFT_PREFIX + known for known in FFT_SUITES))
    return _NAME_BY_LOWER_CASE[_normalise(name)]
