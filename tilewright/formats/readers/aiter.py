"""Reads AITER's tuned CSV: the winning kernel of each problem, in any generation's columns."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import SPLIT_AXIS, TILE_AXES, AxisValue
from tilewright.core.ops.gemm import GemmPreshuffle
from tilewright.core.status import Status
from tilewright.formats import cells
from tilewright.formats.custom_tables.derived_columns import tile_in_name, without_totals
from tilewright.formats.problems import ReadContext, ReadOptions, read_problems
from tilewright.formats.readers import assembly
from tilewright.formats.results import ParsedResults
from tilewright.formats.sources import InputFile
from tilewright.formats.tables import TextTable, find_header, read_table

NAME = "AITER tuned CSV"

_REQUIRED_COLUMNS = "M, N, K, us, kernelName, and kernelId or solidx"
_ASSEMBLY_ONLY = {"m", "n", "k", "bias", "outdtype", "splitk", "us"}  # the first asm_a8w8_gemm.csv
_COLUMNS = ("kernelid", "kernelname", "libtype", "splitk", "errratio", "outdtype", "scaleab")
_TRAITS = {
    "blockscale": "blockscale",
    "mxscale": "mxscale|mxfp8",
    "bpreshuffle": "[bw]preshuffle",
    "batched": "batched",
}
_MAX_MISMATCH_RATIO = 0.05  # the tuner's default limit, as a share of the output's elements
_MAX_LOG2_SPLIT = 30
_TENSILE_TILE = re.compile(r"_MT(\d{1,9})x(\d{1,9})x(\d{1,9})")
_ASSEMBLY_TILE = re.compile(r"_(\d{1,9})x(\d{1,9})(?:_|E?$)")


def _is_header(names: Sequence[str]) -> bool:
    found = {name.replace("_", "") for name in names}
    needs = {"m"}, {"n"}, {"k"}, {"us", "soltimes"}, {"kernelname"}, {"kernelid", "solidx"}
    return found == _ASSEMBLY_ONLY or all(found & spellings for spellings in needs)


def recognises(head: Sequence[str]) -> bool:
    candidates = any(re.search("(?i)kernel|outdtype", line) for line in head)
    return candidates and find_header(head, _is_header) is not None


def read(path: InputFile, options: ReadOptions, ignore: Collection[str] = ()) -> ParsedResults:
    context = ReadContext(options)
    table = read_table(path, _is_header, _REQUIRED_COLUMNS)
    table = _with_current_columns(without_totals(table, context))
    names_kernel = table.column("kernelname").is_not_null()
    # AITER writes 0 for a row that it never timed.
    is_untimed = (names_kernel & table.column("us").is_null()) | (
        cells.parse_floats(table, "us") == 0
    )
    table = context.omit_rows(table, is_untimed, "rows with no time")

    family = _detect_family(table)
    id_column = "solidx" if "solidx" in table.columns else "kernelid"
    keys = pl.DataFrame(
        {
            **{name: table.column(name) for name in ("kernelname", "splitk")},
            "libtype": table.column("libtype").str.to_lowercase(),
            "id": cells.parse_integers(table, id_column),
            "split": cells.parse_integers(table, "splitk"),
        }
    )
    configs = assembly.read_configs(table, keys, lambda row: _axes(row, family, id_column), ignore)
    problems = read_problems(_with_variant(table, family, context), context)
    return assembly.assemble_results(
        table, context, problems, configs, _result_columns(table, family)
    )


def _with_current_columns(table: TextTable) -> TextTable:
    """Rename older generations' columns: errRatio or err_ratio, us or soltimes."""
    spelled = {name.replace("_", ""): table.column(name) for name in table.columns}
    if spelled.keys() == _ASSEMBLY_ONLY:
        implied = {"libtype": "asm", "kernelid": "0", "kernelname": "a8w8_asm"}
        table = table.with_columns(**{name: pl.lit(text) for name, text in implied.items()})
    table = table.with_columns(us=spelled.get("us", table.column("soltimes")))
    return table.with_columns(**{name: spelled[name] for name in _COLUMNS if name in spelled})


def _detect_family(table: TextTable) -> str:
    """Return the family from the file's name and its kernels' names, so a renamed file works."""
    if "solidx" in table.columns:
        return "bf16"
    names = " ".join([table.path.name.lower(), *table.column("kernelname").drop_nulls().unique()])
    if other := re.search(r"(?<![a-z])a(?!4w4|8w8|16w16)\d+w\d+", names):
        raise TilewrightError(
            f"{table.path} is of AITER's family {other[0]}, whose types no problem can have. "
            "Import the a8w8, a4w4 and bf16 families."
        )
    if "a4w4" in names or "f4gemm" in names:
        return "a4w4_blockscale"
    types = next((types for types in ("a8w8", "bf16") if types in names), None)
    if not types:
        raise TilewrightError(
            f"{table.path}: neither its name nor its kernels say which of AITER's families it is. "
            "Name it as AITER does, as in a8w8_blockscale_tuned_gemm.csv."
        )
    return "_".join(
        [types, *(trait for trait, words in _TRAITS.items() if re.search(words, names))]
    )


def _with_variant(table: TextTable, family: str, context: ReadContext) -> TextTable:
    dtype = table.column("q_dtype_w").fill_null(table.column("dtype"))
    if dtype.has_nulls():
        implied = {"a4w4": "fp4", "bf16": "bf16"}.get(family[:4], "fp8" * ("scale" in family))
        dtype = dtype.fill_null(context.dtype(implied, "int8"))
    scaling = "block" if "scale" in family else "rowwise" if "a8w8" in family else None
    is_preshuffled = cells.parse_booleans(table, "bpreshuffle").fill_null("bpreshuffle" in family)
    return table.with_columns(
        op=pl.when(is_preshuffled).then(pl.lit(GemmPreshuffle.op)),
        dtype=dtype,
        out_dtype=table.column("outdtype").fill_null(pl.lit("bf16" if scaling else None)),
        layout=pl.lit("rcr"),
        batch=table.column("b"),
        scaling=pl.when(cells.parse_booleans(table, "scaleab"))
        .then(pl.lit("tensor"))
        .otherwise(pl.lit(scaling, pl.String)),
    )


def _axes(row: dict[str, Any], family: str, id_column: str) -> dict[str, AxisValue]:
    """Return a row's axes. `split_as` records how the split was written, for exports to match."""
    libtype, name, written = row["libtype"], row["kernelname"] or "", row["split"] or 0
    if not (libtype or name):
        raise TilewrightError("it names no kernel")
    if row["id"] is None:
        raise TilewrightError(f"{id_column} is not a whole number")
    if row["splitk"] and row["split"] is None:
        raise TilewrightError(f"splitK is {row['splitk']!r}, not a whole number")
    is_log2 = libtype in (None, "ck", "cktile") or family.startswith("a4w4")
    if written > (_MAX_LOG2_SPLIT if is_log2 else 2**_MAX_LOG2_SPLIT):
        raise TilewrightError(f"splitK is {written}, which is more slices than any kernel has")
    is_dropped = (
        libtype in (None, "ck") and "blockscale_bpreshuffle" in family
    )  # the tuner ignores it
    if is_dropped or written < (0 if is_log2 else 1):
        split_as, split_k = "zero", 1
    else:
        split_as, split_k = ("log2", 2**written) if is_log2 else ("count", written)
    # FlyDSL is found by name: its solidx is only a place in one problem's list of candidates.
    by_name = (libtype, id_column) == ("flydsl", "solidx")
    return {
        **dict(zip(TILE_AXES, _tile(name), strict=False)),
        **({"libtype": libtype} if libtype else {}),
        "solidx" if id_column == "solidx" else "kernel_id": 0 if by_name else row["id"],
        "kernel_name": name.replace(f"_split_k{split_k}_", "_split_k{split_k}_"),
        "split_as": split_as,
        SPLIT_AXIS: split_k,
    }


def _tile(name: str) -> tuple[int, ...]:
    if tensile := _TENSILE_TILE.search(name):
        n, m, k = map(int, tensile.groups())  # hipBLASLt is column-major
        return m, n, k
    assembly_tile = _ASSEMBLY_TILE.search(name)
    return tile_in_name(name) or tuple(map(int, assembly_tile.groups() if assembly_tile else ()))


def _result_columns(table: TextTable, family: str) -> pl.DataFrame:
    values = {
        **{name: cells.parse_floats(table, name) for name in ("us", "errratio")},
        **{name: cells.parse_booleans(table, name) for name in ("scaleab", "bpreshuffle")},
        "cu_num": cells.parse_integers(table, "cu_num"),
    }
    time_us, mismatches = values["us"], values["errratio"]
    return assembly.status_columns(
        (time_us == -1, Status.UNSUPPORTED, "AITER gave -1: not supported, or an error"),
        (time_us.is_infinite(), Status.CRASHED, "AITER gave inf: a hang or a fault"),
        (mismatches > _MAX_MISMATCH_RATIO, Status.WRONG, "over 5% of the output was wrong"),
    ).with_columns(
        time_us=time_us,
        stated_tflops=cells.parse_floats(table, "tflops"),
        arch=table.column("gfx"),
        cu_count=values["cu_num"],
        family=pl.lit(f"aiter_{family}"),
        notes=table.column("kernelname"),
        fault=pl.coalesce(assembly.cell_parse_errors(table, *named) for named in values.items()),
    )
