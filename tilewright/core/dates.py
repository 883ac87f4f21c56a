"""The dates that results can have."""

import datetime as dt

FIRST_DATE = dt.date(2010, 1, 1)  # early enough for any GPU library's history
