"""What a benchmark program of CK Tile Engine prints: objects, among other text.

Some releases print objects that are not valid JSON, so keys and values are picked out by pattern.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tilewright.core.status import Status
from tilewright.formats.tool_output import ck_tile_results
from tilewright.formats.tool_output.reading import Reading

_DECIMALS = 2
_PAIR = re.compile(r'"(\w+)(?:\([\w/]+\))?"\s*:\s*"?([^",{}\[\r\n]*)')
_FAILURE = re.compile(r"(?:Verification failed, skip kernel: *(\S*)|Benchmark failed:).*")
_REFUTED = re.compile(r"verification result is: ?fail")
_SHAPE = re.compile(r"\bM=(\d+),? N=(\d+),? K=(\d+)")  # the scripts that drive the programs
_SUMMARY = re.compile(r"(best kernel instance|kernel performance) is:")


@dataclass
class _Object:
    reading: Reading
    is_summary: bool
    awaits_check: bool  # with -log=1 an object is printed before its check, and else only after
    fields: dict[str, str] = field(default_factory=dict)


def parse(lines: Iterable[str]) -> Iterator[Reading]:
    """A reading for each object, and for each failure. The program exits 0 after either."""
    shown: list[dict[str, str]] = []  # with -log=1, the summary repeats one of these
    for item in _objects(lines):
        if isinstance(item, Reading):
            yield item
        elif item.is_summary and item.fields in shown:
            item.reading.passed_over = "repeats of a winner"
            yield item.reading
        elif item.fields.keys() & {"split_k", "stride_a", "latency"}:
            shown = [] if item.is_summary else [*shown[-9999:], item.fields]
            item.reading.text = ", ".join(map("=".join, item.fields.items()))
            yield ck_tile_results.filled(item.reading, item.fields, _DECIMALS)


def _objects(lines: Iterable[str]) -> Iterator[_Object | Reading]:
    current: _Object | None = None
    sizes: tuple[str, ...] = ()
    is_summary = is_logged = is_explained = False
    refuted = ""  # a failed check that the program has not yet put down to a kernel
    for line_number, line in enumerate(lines, 1):
        is_summary |= bool(_SUMMARY.search(line))
        is_logged = (is_logged or "Launching kernel" in line) and not is_summary
        if shape := _SHAPE.search(line):
            sizes = shape.groups()
        if failure := _FAILURE.search(line):
            if current and current.awaits_check and current.fields["name"] == failure[1]:
                current.reading.fail(Status.WRONG, failure[0])
                current.awaits_check = False
            elif not (is_explained and "Empty instances" in line):
                yield from filter(None, [current])
                current = None
                yield _failure(Reading(line_number, line), failure, sizes)
            is_explained, refuted = bool(failure[1]), ""
        elif _REFUTED.search(line):
            refuted = line
        elif current and not current.fields["name"] and re.fullmatch(r"\w+", line.strip()):
            current.fields["name"] = line.strip()  # on a line of its own, in the first releases
        for key, value in _PAIR.findall(line):
            if key == "name":
                yield from filter(None, [current])
                current = _Object(Reading(line_number, line), is_summary, is_logged)
                if refuted:
                    current.reading.fail(Status.WRONG, refuted)
                is_summary, is_logged, refuted = False, False, ""
            if current:
                current.fields.setdefault(key, value.strip())
    yield from filter(None, [current])


def _failure(reading: Reading, failure: re.Match[str], sizes: tuple[str, ...]) -> Reading:
    if not failure[1]:
        is_refused = "not supported" in failure[0].lower()
        reading.fail(Status.UNSUPPORTED if is_refused else Status.CRASHED, failure[0])
        return reading
    reading.fail(Status.WRONG, failure[0])
    reading.kernel = failure[1]
    if sizes and (named := ck_tile_results.named_fields(failure[1])):
        with reading.filling():
            ck_tile_results.set_instance(reading, named | dict(zip("mnk", sizes, strict=True)))
    return reading
