"""Writes hipBLASLt's override file, which puts a chosen solution before the library's own choice.

Its columns differ between releases, so each row is a copy of one that the user's build wrote.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config
from tilewright.core.solutions import HIPBLASLT
from tilewright.exports import ExportedFamily, ExportOptions, Rendered
from tilewright.exports.solution_entries import (
    DEFAULT,
    SolutionEntry,
    gain_summary,
    names_a_solution,
    revision,
    stored_entries,
)
from tilewright.exports.solution_entries import collect_inputs as collect_inputs
from tilewright.formats.csv_lines import split_cells
from tilewright.formats.text import read_lines
from tilewright.gpu_runner.operands.encodings import encoding_on
from tilewright.gpu_runner.vendors.base import GemmCall

FILE_NAME, SAMPLE_NAME = "hipblaslt_override.txt", "hipblaslt_tuning.txt"

_GIT_VERSION = re.compile(r"(?i)git version: *([\w.+-]+)")
_ROW = re.compile(r"(?i)[\s\"]*(?:\[\d+\]:)?(transA|[NT])\"?\s*([,;\t|])")
# The columns of the releases that write no header. They read a row only if it has all 37.
_FIXED_COLUMNS = (
    *("transA", "transB", "grouped_gemm", "batch_count", "m", "n", "k", "alpha", "lda", "stride_a"),
    *("beta", "ldb", "stride_b", "ldc", "stride_c", "ldd", "stride_d"),
    *("a_type", "b_type", "c_type", "d_type", "compute_type", *[""] * 12, "solution_index", "", ""),
)
# What the library looks a problem up by. A bias and scales are not among them.
_KEY = (
    *("transa", "transb", "batch_count", "m", "n", "k"),
    *("a_type", "b_type", "c_type", "compute_type"),
)
_SPELLINGS = {name.lower(): name for name in _FIXED_COLUMNS}  # the library minds their case
# Newer releases refuse a row whose names are not its index's, and the C interface gives no names.
# A row without them is trusted if the file's Git Version is right.
_NAME_COLUMNS = ("solution_name", "kernel_name")
_TYPES = {
    "fp32": "f32_r", "fp16": "f16_r", "bf16": "bf16_r",
    "fp8": "f8_r", "bf8": "bf8_r", "fp8_fnuz": "f8_fnuz_r", "bf8_fnuz": "bf8_fnuz_r",
}  # fmt: skip
_HOW_TO_GET_A_ROW = (
    f"Write one with `HIPBLASLT_TUNING_FILE={SAMPLE_NAME} hipblaslt-bench -m 64 -n 64 -k 64`. Give "
    "it to --merge, or put it beside tilewright.toml or in the home."
)

Key = tuple[str, ...]


class TuningFile(NamedTuple):
    """What hipblaslt-bench wrote to HIPBLASLT_TUNING_FILE."""

    revision: str
    header: list[str]  # empty if the release writes none
    rows: list[list[str]]

    @classmethod
    def read(cls, path: Path) -> Self:
        lines = list(read_lines(path))
        stated = next(filter(None, map(_GIT_VERSION.search, lines)), None)
        header: list[str] = []
        rows = []
        for line in lines:
            if match := _ROW.match(line):
                cells = split_cells(re.sub(r"^\s*\[\d+\]:", "", line), match[2])
                if len(match[1]) > 1:
                    header = header or cells
                elif len(cells) == len(header or _FIXED_COLUMNS):
                    rows.append(cells)
        if header:
            kept = [i for i, name in enumerate(header) if name.lower() not in _NAME_COLUMNS]
            header, *rows = ([cells[i] for i in kept] for cells in (header, *rows))
            header = [_SPELLINGS.get(name.lower(), name) for name in header]
        tuning = cls(stated[1] if stated else "", header, rows)
        if not (stated and rows and {*_KEY, "solution_index"} <= {*tuning.columns}):
            raise TilewrightError(
                f"{path} is not a tuning file of hipBLASLt, which has a Git Version and a row with "
                f"a solution_index. {_HOW_TO_GET_A_ROW}"
            )
        for row in rows:
            for name in ("batch_count", "m", "n", "k", "solution_index"):
                if not (cell := row[tuning.columns.index(name)]).lstrip("-").isdecimal():
                    raise TilewrightError(f"{path}: {name} is {cell!r}. Write it in plain digits.")
        return tuning

    @property
    def columns(self) -> list[str]:
        return [name.lower() for name in self.header or _FIXED_COLUMNS]

    def key(self, row: Sequence[str]) -> Key:
        return tuple(row[self.columns.index(name)] for name in _KEY)

    def row_with(self, values: Mapping[str, object]) -> list[str]:
        return [
            str(values.get(n, cell)) for n, cell in zip(self.columns, self.rows[0], strict=True)
        ]

    def to_text(self) -> str:
        # Newer releases read a header before each row.
        lines = (cells for row in self.rows for cells in (self.header, row) if cells)
        return f"Git Version: {self.revision}\n" + "".join(",".join(c) + "\n" for c in lines)


def accepts(op: str, kernel: Config) -> bool:
    return names_a_solution(op, kernel, rf"{DEFAULT}|\d+")


def render_families(
    families: Sequence[ExportedFamily], options: ExportOptions
) -> Iterator[Rendered]:
    for policy_set, inputs, _ in families:
        if policy_set.family != HIPBLASLT:
            continue
        if options.merge:
            yield render_entries(stored_entries(inputs), options.merge, policy_set.target.arch)
        else:
            yield Rendered({}, [f"It needs a row that your build wrote. {_HOW_TO_GET_A_ROW}"], [])


def render_entries(entries: Sequence[SolutionEntry], paths: Sequence[Path], arch: str) -> Rendered:
    tuning, *others = map(TuningFile.read, paths)
    if any(other[:2] != tuning[:2] for other in others):
        raise TilewrightError(f"{' and '.join(map(str, paths))} are not all of one build.")
    if not (valid := [entry for entry in entries if revision(entry.version) == tuning.revision]):
        versions = ", ".join(sorted({entry.version for entry in entries})) or "no first choice"
        reason = (
            f"The solutions were timed with {versions}, and {paths[0]} is of {tuning.revision}. An "
            "index holds only for the build that gave it."
        )
        return Rendered({}, [reason], [])
    rows = {tuning.key(row): row for each in (tuning, *others) for row in each.rows}
    by_key: dict[Key, list[tuple[SolutionEntry, list[str]]]] = defaultdict(list)
    for entry in valid:
        row = tuning.row_with(_values(entry, arch))
        by_key[tuning.key(row)].append((entry, row))
    shared = 0
    for key, group in by_key.items():
        rows.pop(key, None)  # with no row, the library makes its own choice
        (entry, row), solutions = group[0], {entry.solution for entry, _ in group}
        if len(solutions) > 1:
            shared += len(group)
        elif entry.solution != DEFAULT:
            rows[key] = row
    summaries = [f"{FILE_NAME} covers {len(valid):,} timed GEMMs. {gain_summary(valid)}"]
    if shared:
        summaries.append(
            f"{shared:,} of them keep the default after all: they differ only in a bias or scales, "
            "which the file cannot tell apart, and want different solutions."
        )
    text = tuning._replace(rows=list(rows.values())).to_text()
    return Rendered(
        {FILE_NAME: text}, summaries, [f'export HIPBLASLT_TUNING_OVERRIDE_FILE="$out/{FILE_NAME}"']
    )


def _values(entry: SolutionEntry, arch: str) -> dict[str, object]:
    """Return an entry's cells, by the name of their column."""
    gemm, call = entry.gemm, GemmCall.of(entry.gemm)
    inputs, output = (_TYPES[encoding_on(arch, dtype)] for dtype in (gemm.dtype, gemm.out_dtype))
    values: dict[str, object] = {"m": call.rows, "n": call.columns, "k": call.depth}
    for name, operand in zip("ab", (call.left, call.right), strict=True):
        values[f"trans{name}"], values[f"{name}_type"] = "NT"[operand.transposed], inputs
        values[f"ld{name}"], values[f"stride_{name}"] = operand.leading, operand.batch_stride
    for name in "cd":
        values[f"ld{name}"], values[f"stride_{name}"] = call.rows, call.rows * call.columns
        values[f"{name}_type"] = output
    return values | {
        "grouped_gemm": 0,
        "batch_count": call.batch,
        "compute_type": "f32_r",
        "bias_vector": int(gemm.bias),
        "hipblaslt-gflops": f"{gemm.flops / entry.time_us / 1e3:.6g}",
        "hipblaslt-gb/s": f"{gemm.bytes_moved / entry.time_us / 1e3:.6g}",
        "us": f"{entry.time_us:.6g}",
        "solution_index": entry.solution,
    }
