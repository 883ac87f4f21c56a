"""Constants that describe the synthetic home of the report's tests."""

import datetime as dt

HOSTILE = "</script><img src=x onerror=window.hacked=1><a href='#x'>%{y}</a>&lt;{{1}}"
DAYS = [dt.date(2026, 1, day) for day in range(1, 15)]
LAST, SLOW_FROM = DAYS[-1], DAYS[-4]
SLOW, CRASHES = "gemm:fp16:rcr:64x64x64", "gemm:fp16:rcr:65x64x64"
