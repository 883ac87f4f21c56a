"""hipblaslt-bench and rocblas-bench: for each result a header and a line of values, in us."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tilewright.core.errors import TilewrightError
from tilewright.formats.problems import Gaps
from tilewright.formats.readers.logs import blas_results, rows
from tilewright.formats.shapes.calls import Fields
from tilewright.formats.sources import Source
from tilewright.formats.text import read_lines
from tilewright.formats.tool_output.reading import Reading

_FIGURE = r'[,;\t|] ?"?(hipblaslt|rocblas|hipblas)[-_ ](?:Gflops|GB/s)\b'
MARK = rf"(?!\s*\{{)(?=.*\b(?:ld[abc]|incx|trans_?a)\b).*?{_FIGURE}"

_HEADER = re.compile(_FIGURE, re.IGNORECASE)
_POSITION = re.compile(r"\[(\d{1,9})\]:?\s*\w+[,;\t|]")
_VALUES = re.compile(r'\W*(\w+[,;\t|]){0,6}[NTC]"?[,;\t|] ?"?[NTC]"?[,;\t|]')
_COMPLEX_NUMBER = re.compile(r"\(([^(),]{1,30}),([^(),]{1,30})\)")
_COMMAND = re.compile(r"\b(?:hipblaslt|rocblas|hipblas)-bench\s+-")
_DEVICE = re.compile(r"Device ID (\d{1,4}) :(.{0,200}?)\b(gfx[0-9a-f]+)?(?::\S*)?[\s,;]*$")
_CHOSEN_DEVICE = re.compile(r"Target device ID is (\d{1,4})|--device[ =](\d{1,4})")
_VERSION = re.compile(r"\b(hipBLASLt|rocBLAS|hipBLAS) (git )?version:? +([\w.+-]+)")
_KERNEL = re.compile(r"--(Solution index|Solution name|kernel name): *([^\s,;]+)")


@dataclass
class _Run:
    """What the lines so far say of the next result."""

    devices: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    chosen: str = "0"
    versions: dict[str, str] = field(default_factory=dict)
    command: Fields = field(default_factory=lambda: Fields({}))
    is_winner: bool = False

    def hear(self, line: str) -> None:
        if command := _COMMAND.search(line):
            self.command, self.chosen = Fields.of_flags(line[command.start() :]), "0"
        if chosen := _CHOSEN_DEVICE.search(line):
            self.chosen = chosen[1] or chosen[2]
        elif "Device ID" in line and (device := _DEVICE.search(line)):
            self.devices[device[1]] = device[2].strip() or None, device[3]
        elif version := _VERSION.search(line):
            library = version[1].lower()
            stem = self.versions.get(library, library) if version[2] else library
            self.versions[library] = f"{stem}-{version[3]}"
        elif "Winner:" in line:
            self.is_winner = True


def parse(path: Source, gaps: Gaps) -> Iterator[Reading]:
    previous = None
    for reading, row, run in _results(path):
        with reading.filling():
            blas_results.fill(reading, row, run.command, gaps)
        if run.is_winner and previous and previous == reading.problem:
            reading.passed_over = "repeats of a winner"
        previous = None if run.is_winner else reading.problem
        if len(set(run.devices.values())) > 1:
            gaps.note(f"It lists several kinds of device. Number {run.chosen} is taken.")
        yield reading


def _results(path: Source) -> Iterator[tuple[Reading, dict[str, str], _Run]]:
    """A result is complete at the next one, as the lines that name its kernel come after it."""
    run, header, separator, library, position = _Run(), list[str](), ",", "", "0"
    result: tuple[Reading, dict[str, str], _Run] | None = None
    is_due = False  # whether the last header still lacks its values
    for number, line in enumerate(read_lines(path), 1):
        if mark := _HEADER.search(line):
            separator, library, is_due = mark[0][0], mark[1].lower(), True
            header = [name.replace("_", "") for name in _names(line, separator)]
            position = found[1] if (found := _POSITION.search(line)) else "0"
        elif kernel := _KERNEL.search(line):
            if result:
                result[1].setdefault(kernel[1].lower().replace(" ", ""), kernel[2])
        elif header and (cells := _values(line, separator, len(header), is_due)):
            yield from filter(None, [result])
            reading = Reading(number, line, family=library, version=run.versions.get(library))
            reading.device, reading.arch = run.devices.get(run.chosen, (None, None))
            if len(cells) != len(header):
                reading.fault = f"{len(cells)} values under a header of {len(header)}"
            row = rows.by_name(header, cells) | {"position": position}
            result = reading, row, replace(run, devices=dict(run.devices))
            run.is_winner = is_due = False
        else:
            run.hear(line)
    yield from filter(None, [result])


def _names(line: str, separator: str) -> list[str]:
    first, _, rest = line.strip(" |").partition(separator)
    return rows.names(_unprefixed(first) + separator + rest, separator)


def _unprefixed(cell: str) -> str:
    """Less `[0]:`, and whatever a job runner puts before each line."""
    return re.split(r"[\s:\]]", cell.strip('" '))[-1]


def _values(line: str, separator: str, width: int, is_due: bool) -> list[str]:
    """The cells of a line of values, however damaged, and none of any other line."""
    marks = line.count(separator)
    if not (marks >= width - 1 or (is_due and 2 * marks >= width) or _VALUES.match(line)):
        return []
    try:
        cells = rows.split(_COMPLEX_NUMBER.sub(r"(\1:\2)", line.strip(" |")), separator)
    except TilewrightError:
        cells = [line]
    if not cells or (len(cells) != width and not is_due and not _VALUES.match(line)):
        return []
    return [_unprefixed(cells[0]), *cells[1:]]
