"""Detects and reads tools' logs, whose results may lie anywhere among other text."""

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tilewright.formats.problems import ReadContext, ReadOptions
from tilewright.formats.readers.assembly import collect_results
from tilewright.formats.readers.logs import (
    blas_bench,
    miopen,
    miopen_driver,
    rocfft_dat,
    tensile_client,
    tunableop,
)
from tilewright.formats.results import ParsedResults
from tilewright.formats.sources import InputFile
from tilewright.formats.text import read_lines
from tilewright.formats.tool_output import ToolResult, ck_tile, ckprofiler, rocfft_bench

_SEARCH_BATCH_LENGTH = 1 << 20  # characters


@dataclass(frozen=True)
class LogFormat:
    """A tool's log. A file is one if some line has any of `words` and matches `mark`."""

    name: str
    words: tuple[str, ...]  # in lower case. Finding them is far quicker than trying `mark`
    mark: str
    parse: Callable[[InputFile, ReadContext], Iterable[ToolResult]]

    def is_in(self, lower_text: str) -> bool:
        if not any(word in lower_text for word in self.words):
            return False
        lines = (line for line in lower_text.split("\n") if any(w in line for w in self.words))
        return any(map(re.compile(self.mark, re.IGNORECASE).match, lines))


# No pattern allows a quote before it, because a table of results can hold these words in a cell.
LOG_FORMATS = (
    LogFormat(
        "ckProfiler log",
        (" tflops, ", " does not support this problem"),
        r"[^\"]{0,400}?(?<![,;\t|])(perf:|best perf for .{0,300} :) +\S+ ms, \S+ tflops, "
        r"|[^\",]{0,100}\b(device|gemm)\w*<[^\"]* does not support this problem\s*$",
        lambda path, context: ckprofiler.parse(read_lines(path), context.options.dtype),
    ),
    LogFormat(
        "CK Tile Engine JSON",
        ('"perf_result"',),
        r'.*?(?<!\\)"perf_result"\s*:',
        lambda path, _: ck_tile.parse(read_lines(path)),
    ),
    LogFormat(
        "rocfft-bench output",
        ("token: ", "execution gpu time:"),
        r"[^\",]{0,100}(token: (complex|real)_|execution gpu time:)",
        lambda path, _: rocfft_bench.parse(read_lines(path)),
    ),
    LogFormat(
        "hipblaslt-bench or rocblas-bench output",
        ("gflops", "gb/s"),
        blas_bench.MARK,
        blas_bench.parse,
    ),
    LogFormat(
        "Tensile client log",
        ("contraction_", "contraction,", "problem-progress"),
        tensile_client.MARK,
        tensile_client.parse,
    ),
    LogFormat("TunableOp results", ("tunableop_",), tunableop.MARK, tunableop.parse),
    LogFormat("MIOpen find-db", ("miopenconvolution",), miopen.MARK, miopen.parse),
    LogFormat("MIOpenDriver output", ("gpu kernel time",), miopen_driver.MARK, miopen_driver.parse),
    LogFormat("rocFFT .dat", ("_len_",), rocfft_dat.MARK, rocfft_dat.parse),
)


def detect_formats(lines: Iterable[str]) -> list[LogFormat]:
    """Return every format that these lines hold, since a job's log can mix several tools."""
    found: list[LogFormat] = []
    for text in _lowercase_batches(lines):
        found += [
            log_format
            for log_format in LOG_FORMATS
            if log_format not in found and log_format.is_in(text)
        ]
    return found


def _lowercase_batches(lines: Iterable[str]) -> Iterator[str]:
    batch, size = [], 0
    for line in lines:
        batch.append(line)
        if (size := size + len(line)) > _SEARCH_BATCH_LENGTH:
            yield "\n".join(batch).lower()
            batch, size = [], 0
    yield "\n".join(batch).lower()


def read(
    path: InputFile, found: Sequence[LogFormat], options: ReadOptions, ignore: Collection[str]
) -> ParsedResults:
    context = ReadContext(options)
    results = itertools.chain.from_iterable(log.parse(path, context) for log in found)
    name = ", and ".join(log.name for log in found)
    return replace(collect_results(path, results, context, ignore), format=name)
