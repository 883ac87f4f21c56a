"""Writes the results file of PyTorch's TunableOp: validators, then one solution for each GEMM.

PyTorch ignores the whole file if one validator differs from its own, so they are copied from a file
that the user's PyTorch wrote.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config
from tilewright.core.ops.gemm import Gemm
from tilewright.core.solutions import HIPBLASLT
from tilewright.exports import ExportedFamily, ExportOptions, Rendered
from tilewright.exports.solution_entries import (
    DEFAULT,
    IMPORTED_FAMILY,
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

# PyTorch puts the GPU's number into the name, so each GPU of a node gets a copy.
_FILE_NAMES = [f"tunableop_results{gpu}.csv" for gpu in range(8)]
FILE_NAME = _FILE_NAMES[0]
INSTALL_STEPS = (
    "export PYTORCH_TUNABLEOP_ENABLED=1 PYTORCH_TUNABLEOP_TUNING=0",
    'export PYTORCH_TUNABLEOP_FILENAME="$out/tunableop_results%d.csv"',
)

_TYPES = {
    "fp64": "double", "fp32": "float", "tf32": "tf32", "fp16": "Half", "bf16": "BFloat16",
    "fp8": "Float8_e4m3fn", "bf8": "Float8_e5m2",
    "fp8_fnuz": "Float8_e4m3fnuz", "bf8_fnuz": "Float8_e5m2fnuz",
}  # fmt: skip
_VERSION_PREFIXES = {"ROCM_VERSION": "rocm", "PT_VERSION": "pytorch"}  # as `import` writes them
_LINE = re.compile(r"(?i)\W{0,4}(validator|\w+TunableOp_[\w:<>]+)\"?\s*([,;\t|])")
_HOW_TO_GET_VALIDATORS = (
    "Give --merge a results file that your PyTorch wrote with PYTORCH_TUNABLEOP_ENABLED=1, or put "
    f"one beside tilewright.toml or in the home as {FILE_NAME}."
)

Signature = tuple[str, str]  # of the op and of its sizes


@dataclass
class ResultsFile:
    """What a results file holds."""

    validators: dict[str, str]
    rows: dict[Signature, tuple[str, str]] = field(default_factory=dict)  # solution, milliseconds

    @classmethod
    def read(cls, paths: Iterable[Path]) -> Self:
        """Read and join results files. They must be of one build."""
        joined = cls({})
        for path in paths:
            found = cls({})
            for line in read_lines(path):
                if match := _LINE.match(line):
                    found._add(split_cells(line.lstrip("# |"), match[2]))
            if "PT_VERSION" not in found.validators:
                raise TilewrightError(f"{path} has no Validator rows. {_HOW_TO_GET_VALIDATORS}")
            if joined.validators not in ({}, found.validators):
                raise TilewrightError(f"{path} has other validators than the file before it.")
            joined = cls(found.validators, joined.rows | found.rows)
        return joined

    def _add(self, cells: Sequence[str]) -> None:
        if len(cells) >= 3 and cells[0].lower() == "validator":
            self.validators[cells[1].upper()] = cells[2]
        elif len(cells) >= 4 and re.fullmatch(r"\w+", cells[2]):
            # The time only informs, but PyTorch stops at one that is not a number.
            is_number = re.fullmatch(r"(?a)[\d.]+([eE][-+]?\d+)?|inf", cells[3])
            self.rows[cells[0], cells[1]] = cells[2], cells[3] if is_number else "0"

    @property
    def arch(self) -> str:
        return self.validators.get("GCN_ARCH_NAME", "").partition(":")[0]

    def is_of(self, version: str, arch: str) -> bool:
        """Return whether indices that were timed at this version hold with these validators."""
        stated = self.validators
        imported = {
            f"{name}-{stated[key]}" for key, name in _VERSION_PREFIXES.items() if key in stated
        }
        ours = revision(stated.get("HIPBLASLT_VERSION", ""))
        is_same_build = version in imported or (bool(ours) and ours == revision(version))
        return is_same_build and self.arch in ("", arch)

    def signature(self, gemm: Gemm, arch: str) -> Signature | None:
        """Return what PyTorch looks a GEMM up by, or None if it has no such op."""
        call = GemmCall.of(gemm)
        layout = "".join("nt"[operand.transposed] for operand in (call.left, call.right))
        inputs, output = (_TYPES.get(encoding_on(arch, t)) for t in (gemm.dtype, gemm.out_dtype))
        sizes = f"{layout}_{call.rows}_{call.columns}_{call.depth}"
        sizes += f"_B_{call.batch}" * (call.batch > 1)
        is_old = any("_ld_" not in other for _, other in self.rows)  # as PyTorch 2.4 writes it
        sizes += f"_ld_{call.left.leading}_{call.right.leading}_{call.rows}" * (not is_old)
        if not (inputs and output) or (call.batch > 1 and (gemm.bias or gemm.scaling != "none")):
            return None
        if gemm.scaling in ("tensor", "rowwise"):
            bias = {"float": "Float"}.get(output, output) if gemm.bias else None
            sizes += f"_rw_{int(gemm.scaling == 'rowwise')}_bias_{bias}" * (not is_old)
            return f"ScaledGemmTunableOp_{inputs}_{inputs}_{output}_{layout.upper()}", sizes
        if gemm.scaling != "none" or inputs != output:
            return None
        op = "GemmStridedBatched" if call.batch > 1 else "GemmAndBias" if gemm.bias else "Gemm"
        return f"{op}TunableOp_{inputs}_{layout.upper()}", sizes

    def solution_of(self, gemm: Gemm, arch: str) -> str:
        """Return the file's choice for a GEMM: a hipBLASLt index, DEFAULT or another name."""
        signature = self.signature(gemm, arch)
        name = self.rows[signature][0] if signature and signature in self.rows else "Default"
        if name.startswith("Gemm_Hipblaslt_"):
            return name.rpartition("_")[2]
        return DEFAULT if name == "Default" else name

    def with_entries(self, entries: Iterable[SolutionEntry], arch: str) -> Self:
        """Add entries. A row stays if it names a solution of rocBLAS, which was not timed."""
        rows = dict(self.rows)
        names_layout = any(re.search("_[NT]{2}_", name) for name, _ in rows.values())
        for entry in entries:
            if not (signature := self.signature(entry.gemm, arch)):
                continue
            name = {DEFAULT: "Default"}.get(entry.solution, entry.solution)
            if name.isdigit():
                name = f"Gemm_Hipblaslt_{f'{signature[0][-2:]}_' * names_layout}{name}"
            if not self.rows.get(signature, ("",))[0].startswith("Gemm_Rocblas"):
                rows[signature] = name, f"{entry.time_us / 1e3:.6g}"
        return type(self)(self.validators, rows)

    def files(self) -> dict[str, str]:
        """Return the text by the name of each file that PyTorch may look for."""
        validators = (("Validator", *item) for item in self.validators.items())
        rows = ((*signature, *result) for signature, result in self.rows.items())
        text = "".join(",".join(cells) + "\n" for cells in (*validators, *rows))
        return dict.fromkeys(_FILE_NAMES, text)


def accepts(op: str, kernel: Config) -> bool:
    return names_a_solution(op, kernel, r"(?i:default)|\d+|Gemm_\w+")


def render_families(
    families: Sequence[ExportedFamily], options: ExportOptions
) -> Iterator[Rendered]:
    """Yield one file for all families. Where both have a GEMM, Tilewright's own timing counts."""
    suitable = {each.family: (each, inputs) for each, inputs, _ in families}
    found = [suitable[name] for name in (IMPORTED_FAMILY, HIPBLASLT) if name in suitable]
    if not found:
        return
    if not options.merge:
        yield Rendered({}, [f"It needs your validators. {_HOW_TO_GET_VALIDATORS}"], [])
        return
    results, arch = ResultsFile.read(options.merge), found[0][0].target.arch
    entries = [entry for _, inputs in found for entry in stored_entries(inputs)]
    same_build = [entry for entry in entries if results.is_of(entry.version, arch)]
    valid = [entry for entry in same_build if results.signature(entry.gemm, arch)]
    summaries = [f"{FILE_NAME} has {len(valid):,} timed GEMMs. {gain_summary(valid)}"] * bool(valid)
    if others := sorted({entry.version for entry in entries} - {e.version for e in same_build}):
        reason = why_invalid(results, others, arch)
        summaries.append(f"{len(entries) - len(same_build):,} GEMMs are left out: {reason}")
    if unknown := len(same_build) - len(valid):
        summaries.append(f"{unknown:,} GEMMs are left out: TunableOp has no op for their types.")
    files = results.with_entries(valid, arch).files() if valid else {}
    yield Rendered(files, summaries, list(INSTALL_STEPS))


def why_invalid(results: ResultsFile, versions: Sequence[str], arch: str) -> str:
    theirs = results.validators.get("HIPBLASLT_VERSION", "none")
    return (
        f"they were timed with {', '.join(versions)} on {arch}, and your PyTorch has hipBLASLt "
        f"{theirs} on {results.arch or 'no AMD GPU'}. An index holds only for the build that "
        "gave it, so time them with the library that PyTorch loads."
    )
