"""rocFFT's 36 performance suites, generated from their rules.

The rows keep rocFFT's order, repeats and mistakes, so that results stay comparable with its own.
Every function here takes a suite's name in any case, with or without `fft/`.
"""

from collections.abc import Iterator
from dataclasses import replace

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.suites.base import Suite
from tilewright.suites.fft.catalog import DISTRIBUTED, FFT_SUITES
from tilewright.suites.fft.rows import COLUMNS, Row

__all__ = [
    "COLUMNS",
    "FFT_PREFIX",
    "FFT_SUITES",
    "Row",
    "fft_rows",
    "fft_suite",
    "fft_table",
    "one_device_note",
]  # fmt: skip

FFT_PREFIX = "fft/"

_NAMES = {name.lower(): name for name in FFT_SUITES}


def fft_suite(name: str) -> Suite:
    """The distinct problems. Each weighs 1, since a repeat is only an overlap of two lists."""
    name = _resolve(name)
    description, rows = FFT_SUITES[name]
    return Suite(FFT_PREFIX + name, description, {row.problem: 1.0 for row in rows()})


def fft_rows(name: str, devices: int = 1, ranks: int = 1) -> Iterator[Row]:
    """The rows in order. A suite for several devices or ranks takes their counts."""
    name = _resolve(name)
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
    return (replace(row, devices=devices, ranks=ranks) for row in rows)


def fft_table(name: str) -> list[dict[str, str]]:
    """The rows in order, each under `COLUMNS`."""
    name = _resolve(name)
    return [row.columns(name) for row in FFT_SUITES[name].rows()]


def one_device_note(name: str) -> str | None:
    """The label for results timed on one device, if the suite is an FFT suite meant for more."""
    name = _NAMES.get(_fold(name), name)
    if name not in DISTRIBUTED:
        return None
    return f"{FFT_PREFIX}{name} is meant for {DISTRIBUTED[name]}; timed on one device"


def _fold(name: str) -> str:
    return name.strip().lower().removeprefix(FFT_PREFIX)


def _resolve(name: str) -> str:
    if _fold(name) not in _NAMES:
        raise unknown_name_error("FFT suite", name, (FFT_PREFIX + known for known in FFT_SUITES))
    return _NAMES[_fold(name)]
