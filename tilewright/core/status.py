"""Defines a result's status, and the constants that writers and readers of results share."""

import datetime as dt
from enum import StrEnum

FIRST_DATE = dt.date(2010, 1, 1)  # the earliest date of a result; before any GPU library's history
RESULTS_VERSION = 1  # of the JSON Lines that the runner writes and `import` reads


class Status(StrEnum):
    """The outcome of an attempt to time an instance."""

    OK = "ok"
    WRONG = "wrong"  # the output failed its check
    UNSUPPORTED = "unsupported"  # the config does not build for, or fit, the device
    SKIPPED = "skipped"  # the problem does not fit the device
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"


# A config that ends so on one problem may do so on others, so tuned files leave it out.
UNSAFE_STATUSES = [status.value for status in (Status.WRONG, Status.CRASHED, Status.TIMED_OUT)]
