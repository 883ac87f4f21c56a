"""The report's sections, a module each, in the order of the page."""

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
