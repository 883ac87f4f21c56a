"""Recognises files that often lie beside results but hold none, to tell the user what they are."""

import re
from collections.abc import Sequence

from tilewright.formats.problems import ReadOptions
from tilewright.formats.results import NotResultsError
from tilewright.formats.shapes.call_log import has_call
from tilewright.formats.sources import InputFile
from tilewright.formats.tables import column_name, find_header

_SUITE_HINT = "To time its problems, give it to `tilewright run --suite`."
_FFT_TOKEN = r"(complex|real)_(forward|inverse)_len_"
_METRIC_NAME = re.compile(r"time|lat|dur|elapsed|flop|perf|speed|sec|cycle|(^|_)[mun]?s(_|$)")
_FRACTION = re.compile(r"(?<![\w.-])\d+\.\d+(?![\w.-])")
# A pattern for the start of a file, and what to say of it. The first match is used.
_FILE_KINDS = {
    r'\A\s*\{\s*"format"\s*:\s*"tilewright-(?!results")': (
        "a policy, a plan or another of Tilewright's own files that have no timings."
    ),
    r'"tune_params(_keys)?"\s*:': (
        "a Kernel Tuner cache, which does not say what problem its kernel solves. Write its "
        "records to a CSV with the sizes and time_ms, and import that with --dims."
    ),
    r'"(tile|trait)_config"\s*:': (
        "a CK Tile Engine config, which has no timings. To sample its kernels, give it to "
        "`tilewright sample --space`."
    ),
    r'"(M_[LG]EQ_\d+|any)"\s*:\s*\{\s*"\w+"': (
        "an AITER Triton config, which has no timings. `tilewright export triton` writes these."
    ),
    r'\A\s*\{(\s*"\w+"\s*:\s*"[^"]*",)?\s*"\d+"\s*:\s*\{\s*"BLOCK_SIZE_': (
        "a tuned config of vLLM or SGLang, which has no timings."
    ),
    r'"Problem"\s*:\s*\{\s*"arch"|"sol_node_type"': (
        "a rocFFT solution map, which has no timings. Import rocfft-perf's .dat files."
    ),
    rf"(?m)^token\t(median|speedup).*\s+{_FFT_TOKEN}": (
        "a summary by rocfft-perf. Import the .dat files that it was made from."
    ),
    r"(?i)\bmodel_dim\W+inter_dim\b": (
        "AITER's table for a fused MoE kernel, which is not a GEMM. Name its sizes, as in "
        "--op fused_moe --dims token,model_dim,inter_dim,expert,topk."
    ),
    r"(?i)\A(gfx|cu_num),(?!(\w+,)*m,)(\w+,)*\w+\s*\n": (
        "AITER's table for a kernel that is not a GEMM. Name its sizes with --op and --dims."
    ),
    r"(?m)^(\d+[-x]){12,}\w[-\w]*=\w+:": (
        "a MIOpen perf-db, which has no timings. Import the find-db (.fdb.txt or .ufdb.txt)."
    ),
    r"\A(?:\s*+\d++(?:[,;\t x]++\d++){2,3}[ \t\r]*+(?:\n|\Z))++\s*\Z": (
        f"a list of sizes with no header, so no column is known to be a time. {_SUITE_HINT}"
    ),
}


def raise_if_recognised(path: InputFile, head: Sequence[str], options: ReadOptions) -> None:
    """Raise `NotResultsError` if a file that starts with these lines is of a known other kind."""
    text = "".join(head)
    if kind := next((kind for mark, kind in _FILE_KINDS.items() if re.search(mark, text)), None):
        raise NotResultsError(f"{path} is {kind}")
    if any(map(has_call, head)):
        raise NotResultsError(f"{path} is a log of calls, which has no timings. {_SUITE_HINT}")
    raise_if_list_of_shapes(path, head, options)


def raise_if_list_of_shapes(path: InputFile, head: Sequence[str], options: ReadOptions) -> None:
    """Raise `NotResultsError` if a table has the sizes, and no column that could be a time."""
    sizes = {*map(column_name, options.dims or ("m", "n", "k"))}

    def is_only_sizes(names: Sequence[str]) -> bool:
        return sizes <= {*names} and not any(map(_METRIC_NAME.search, {*names} - sizes))

    # A column of fractions may be a time under an unknown name, so the table reader's error stays.
    may_have_times = options.columns or _FRACTION.search("".join(head))
    if not may_have_times and find_header(head, is_only_sizes):
        raise NotResultsError(
            f"{path} is a list of shapes, with no column of times (or name one with --map). "
            f"{_SUITE_HINT}"
        )
