"""The decorator's settings, which are environment variables, and its warnings."""

import os
from collections.abc import Hashable
from enum import StrEnum
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.log import log

TIMING = "TILEWRIGHT_TIMING"
POLICY = "TILEWRIGHT_POLICY"
CACHE = "TILEWRIGHT_CACHE"
SYNC_RANKS = "TILEWRIGHT_SYNC_RANKS"
CHECK_OUTPUTS = "TILEWRIGHT_CHECK_OUTPUTS"
PROGRAM_LOG = "TILEWRIGHT_PROGRAM_LOG"  # the file in which `tilewright tune` hears of each kernel

_warned: set[Hashable] = set()


class TimingMode(StrEnum):
    AUTO = "auto"  # time only where neither a policy nor the cache has an answer
    NEVER = "never"
    ALWAYS = "always"  # time a shortlist at each size that is new to the process


def parse_timing_mode(text: str, origin: str) -> TimingMode:
    try:
        return TimingMode(str(text).strip().lower())
    except ValueError:
        raise TilewrightError(f"{origin} is {text!r}. Choose auto, never or always.") from None


def timing_mode(stated: TimingMode) -> TimingMode:
    """Return the mode in force. The environment wins, so that production can forbid timing."""
    text = os.environ.get(TIMING)
    return parse_timing_mode(text, TIMING) if text else stated


def path_setting(name: str) -> Path | None:
    text = os.environ.get(name)
    return Path(text).expanduser().absolute() if text else None


def is_on(name: str, default: bool = False) -> bool:
    text = os.environ.get(name, "").strip().lower()
    return text not in ("0", "false", "no", "off") if text else default


def warn_once(topic: Hashable, message: str) -> None:
    """Log a warning, unless this process has given one on the same topic."""
    if topic not in _warned:
        _warned.add(topic)
        log.warning(message)
