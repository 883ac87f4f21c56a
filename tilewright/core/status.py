"""What can come of timing an instance."""

import datetime as dt
from enum import StrEnum

# MERGED: The dates that results can have.

FIRST_DATE = dt.date(2010, 1, 1)  # early enough for any GPU library's history


RESULTS_VERSION = 1  # of the JSON Lines that the runner writes and `import` reads


class Status(StrEnum):
    OK = "ok"
    WRONG = "wrong"  # the output failed its check
    UNSUPPORTED = "unsupported"  # the config does not build for, or fit, the device
    SKIPPED = "skipped"  # the problem does not fit the device
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
