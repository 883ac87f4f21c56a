"""AITER's tuned CSV files: how it finds a row, and how a user's own tables are read for merging."""

import csv
import io
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tilewright.core.errors import TilewrightError
from tilewright.core.families import ceil_div
from tilewright.core.targets import Target
from tilewright.formats.text import read_lines

Cells = dict[str, str]  # one row, by column


class TableKind(NamedTuple):
    stem: str  # of AITER's own file. The files of models have it somewhere in their names
    variable: str  # of the environment, which replaces all of those files


TABLE_KINDS = {
    family: TableKind(stem, f"AITER_CONFIG_{variable}")
    for family, stem, variable in (
        ("a4w4_blockscale", "a4w4_blockscale_tuned_gemm", "GEMM_A4W4"),
        ("a8w8", "a8w8_tuned_gemm", "GEMM_A8W8"),
        ("a8w8_bpreshuffle", "a8w8_bpreshuffle_tuned_gemm", "GEMM_A8W8_BPRESHUFFLE"),
        ("a8w8_blockscale", "a8w8_blockscale_tuned_gemm", "GEMM_A8W8_BLOCKSCALE"),
        (
            "a8w8_blockscale_bpreshuffle",
            "a8w8_blockscale_bpreshuffle_tuned_gemm",
            "GEMM_A8W8_BLOCKSCALE_BPRESHUFFLE",
        ),
        ("a8w8_batched", "a8w8_tuned_batched_gemm", "A8W8_BATCHED_GEMM"),
        ("bf16", "bf16_tuned_gemm", "GEMM_BF16"),
        ("bf16_batched", "bf16_tuned_batched_gemm", "BF16_BATCHED_GEMM"),
    )
}

_MAX_PADDED_M = 2**20
_ARCH_BY_CU_COUNT = {"80": "gfx942", "304": "gfx942", "256": "gfx950"}  # as AITER infers it
# What files meant before they had these columns.
_IMPLIED_CELLS = {
    "libtype": "ck", "splitK": "0", "q_dtype_w": "torch.int8",
    "scaleAB": "False", "bpreshuffle": "False",
}  # fmt: skip
_OLD_COLUMNS = {"soltimes": "us"}


def lookup_ms(m: int, n: int) -> tuple[int, int, int]:
    """Return the values of M that AITER tries, in order, for a GEMM that is not batched."""
    step = 16 if m <= 256 else 32 if m <= 1024 else 64 if m <= 4096 else 128
    coarse = 8192 if m > 8192 and n > 4096 else 1 << (m - 1).bit_length()
    return m, step * ceil_div(m, step), coarse


def covering_ms(n: int) -> list[int]:
    """Return the values of M whose rows make sure that every lookup finds one."""
    return sorted({lookup_ms(2**power, n)[-1] for power in range(_MAX_PADDED_M.bit_length())})


def find_row(rows_by_m: Mapping[int, Cells], m: int, n: int) -> Cells | None:
    """Return the row that AITER uses for `m`, among rows that differ only in M."""
    return next((rows_by_m[padded] for padded in lookup_ms(m, n) if padded in rows_by_m), None)


def time_of(row: Cells) -> float:
    """Return a row's `us`, or infinity if it has no valid time."""
    try:
        return time_us if (time_us := float(row.get("us", ""))) > 0 else math.inf
    except ValueError:
        return math.inf


def tables_to_merge(paths: Sequence[Path], family: str) -> list[Path]:
    """Return those of the user's tables that are of `family`.

    In a folder, they are found by name as AITER finds them. A file that is named directly counts
    unless its name is that of another family.
    """

    def families_named(path: Path) -> list[str]:
        return [name for name, kind in TABLE_KINDS.items() if kind.stem in path.name]

    tables = []
    for path in paths:
        if path.is_dir():
            files = (file for file in sorted(path.rglob("*.csv")) if "untuned" not in file.name)
            tables += [file for file in files if family in families_named(file)]
        elif family in (families_named(path) or [family]):
            tables.append(path)
    return list(dict.fromkeys(tables))


def read_rows(
    path: Path, key_columns: Iterable[str], columns: Iterable[str], target: Target
) -> Iterator[Cells]:
    """Yield a table's rows, with the cells of today's `columns` that older files leave implied."""
    lines = csv.reader(read_lines(path))
    header = [_OLD_COLUMNS.get(name := cell.strip(), name) for cell in next(lines, [])]
    implied = {name: _IMPLIED_CELLS[name] for name in columns if name in _IMPLIED_CELLS}
    implied["cu_num"] = str(target.cu_count)
    needed = {*key_columns, "solidx" if "solidx" in columns else "kernelId"}
    if missing := sorted(needed - {*header, *implied, "gfx"}):
        raise TilewrightError(
            f"Cannot merge {path}: it has no column {missing[0]}, so it is not a tuned table of "
            "this family. Give AITER's configs folder, or files with AITER's names."
        )
    for cells in lines:
        row = implied | {
            n: text for n, cell in zip(header, cells, strict=False) if (text := cell.strip())
        }
        if not "".join(cells).strip():
            continue
        try:
            for name in row.keys() & {"cu_num", "B", "M", "N", "K"}:
                row[name] = str(int(float(row[name])))
            row.setdefault("gfx", _ARCH_BY_CU_COUNT.get(row["cu_num"], target.arch))
            if len(cells) > len(header) or not row.keys() >= set(key_columns):
                raise ValueError
        except (ValueError, OverflowError):
            raise TilewrightError(
                f"Cannot merge {path}, line {lines.line_num}: it is not a row of this table. "
                "Correct it, or remove it."
            ) from None
        for name in row.keys() & {"bias", "scaleAB", "bpreshuffle"}:
            row[name] = row[name].capitalize()  # a spreadsheet writes FALSE
        yield row


def csv_text(rows: Sequence[Cells]) -> str:
    text = io.StringIO()
    columns = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
