"""The report's sections, one module each, in page order."""

from tilewright.report.sections import (
    changes,
    coverage,
    efficiency,
    failures,
    maps,
    regressions,
    roofline,
)

SECTIONS = [
    module.section
    for module in (changes, regressions, efficiency, maps, roofline, coverage, failures)
]
