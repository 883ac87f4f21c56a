"""What can come of timing an instance."""

from enum import StrEnum


class Status(StrEnum):
    OK = "ok"
    WRONG = "wrong"  # the output failed its check
    UNSUPPORTED = "unsupported"  # the config does not build for, or fit, the device
    SKIPPED = "skipped"  # the problem does not fit the device
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
