"""Tunes the linear layers that PyTorch sends to hipBLASLt, and writes TunableOp's file.

With cuBLASLt the gains are measured too, but TunableOp cannot load its solutions.
"""

import json
import os
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.files import atomic_write_text
from tilewright.core.instances import Config
from tilewright.core.log import log
from tilewright.core.ops.gemm import Gemm
from tilewright.core.serving_layers import Linear
from tilewright.core.solutions import FIRST_CHOICE, HIPBLASLT, SOLUTION_AXIS, beats_first_choice
from tilewright.exports.solution_entries import SolutionEntry
from tilewright.exports.tunableop import FILE_NAME, INSTALL_STEPS, ResultsFile, why_invalid
from tilewright.gpu_runner.programs.commands import answer
from tilewright.serving.comparison import LayerComparison, Outcome, Times
from tilewright.serving.solution_timer import ConfigTimes, SolutionTimer
from tilewright.suites.models import ModelLayer

_DEFAULT_BUDGET = 20_000  # for each layer. It is large because a solution needs no build
_PRINT_VALIDATORS = (
    "import json, torch; print(json.dumps(dict(torch.cuda.tunable.get_validators())))"
)
_NO_FILE = "TunableOp has only its default on NVIDIA GPUs, so the gains are shown but not written."


def tune_torch_gemms(
    layers: Sequence[ModelLayer], out: Path, budget: int | None, check: bool, checks_out: bool
) -> Outcome:
    """Find the best solution of each layer and token count, and write TunableOp's file in `out`.

    With `check`, only time today's file against the default; with `checks_out`, the one in `out`.
    """
    timer, path = SolutionTimer(), out / FILE_NAME
    uses, arch = _served_layers(layers, timer), timer.target.arch
    problems = [gemm for layer, entries in uses.items() for gemm in _gemms(layer, entries)]
    if checks_out and not path.is_file():
        raise TilewrightError(f"{out} has no {FILE_NAME} to check.")
    validators = _validators(timer) if timer.family.name == HIPBLASLT else {}
    current = _read_if_valid(path if checks_out else _file_in_use(), validators)
    today = {p: Config.of({SOLUTION_AXIS: current.solution_of(p, arch)}) for p in problems}
    # A row may name a solution of rocBLAS, or one that needs more workspace than is listed.
    today = {
        problem: config for problem, config in today.items() if config in timer.configs(problem)
    }

    best = {}
    if not check:
        log.info(f"Timing the solutions of {timer.version} for {len(today):,} GEMMs")
        journal = out / "timings.jsonl"
        best = timer.search(list(today), journal, (budget or _DEFAULT_BUDGET) * len(uses))
    times = timer.compare({p: [config, best.get(p, config)] for p, config in today.items()})
    winners = {problem: _winner(measured) for problem, measured in times.items()}
    comparisons = [_compare(layer, entries, times, today) for layer, entries in uses.items()]
    if check or not validators:
        return Outcome(comparisons, [], [], _NO_FILE)

    found = (
        SolutionEntry(p.key, str(config.axes[SOLUTION_AXIS]), times[p][config], None, timer.version)
        for p, config in winners.items()
    )
    kept = ResultsFile(validators, _read_if_valid(path, validators).rows | current.rows)
    files = kept.with_entries(found, arch).files()
    for name, text in files.items():
        atomic_write_text(out / name, text)
    return Outcome(comparisons, [out / name for name in files], list(INSTALL_STEPS))


def _served_layers(
    layers: Sequence[ModelLayer], timer: SolutionTimer
) -> dict[Linear, list[ModelLayer]]:
    """Return the uses of each layer that the library can run, and say which it cannot."""
    uses: dict[Linear, list[ModelLayer]] = defaultdict(list)
    others = []
    for entry in layers:
        layer = entry.layer
        if isinstance(layer, Linear) and any(map(timer.configs, _gemms(layer, [entry]))):
            uses[layer].append(entry)
        else:
            others.append(entry.name)
    left_out = (
        f"{timer.version} has no solution for {', '.join(dict.fromkeys(others))}. For experts and "
        "block-fp8 layers, use --serving vllm or sglang."
    )
    if not uses:
        raise TilewrightError(left_out)
    if others:
        log.warning(left_out)
    return uses


def _gemms(layer: Linear, uses: Sequence[ModelLayer]) -> list[Gemm]:
    return [layer.problem(n) for n in sorted({n for use in uses for n in use.token_counts})]


def _winner(measured: ConfigTimes) -> Config:
    fastest = min(measured, key=measured.__getitem__)
    is_clear = beats_first_choice(measured[fastest], measured[FIRST_CHOICE])
    return fastest if is_clear else FIRST_CHOICE


def _compare(
    layer: Linear,
    uses: Sequence[ModelLayer],
    times: Mapping[Gemm, ConfigTimes],
    today: Mapping[Gemm, Config],
) -> LayerComparison:
    rows, unlisted = {}, []
    for gemm in _gemms(layer, uses):
        if measured := times.get(gemm):
            configs = FIRST_CHOICE, today[gemm], _winner(measured)
            rows[gemm.m] = Times(*map(measured.get, configs))
        elif gemm in today:
            rows[gemm.m] = Times(None, None)
        else:
            unlisted.append(str(gemm.m))
    note = (
        f"Not timed at {', '.join(unlisted)} tokens: the library does not list the solution that "
        "runs today. Any such row of today's file is kept."
    )
    has_file = any(today.get(gemm) != FIRST_CHOICE for gemm in _gemms(layer, uses))
    return LayerComparison.of(layer, uses, rows, has_file, [note] * bool(unlisted))


def _validators(timer: SolutionTimer) -> dict[str, str]:
    """Return the installed PyTorch's validators. Raise if it loads another build of the library."""
    try:
        lines = answer([sys.executable, "-c", _PRINT_VALIDATORS], Path.cwd())
    except TilewrightError as error:
        cause = str(error).replace(_PRINT_VALIDATORS, "...")
        raise TilewrightError(f"Install PyTorch for ROCm beside Tilewright: {cause}.") from error
    results = ResultsFile(json.loads(next(line for line in lines if line.startswith("{"))))
    if not results.is_of(timer.version, timer.target.arch):
        reason = why_invalid(results, [timer.version], timer.target.arch)
        raise TilewrightError(f"PyTorch could not use the solutions: {reason}")
    return results.validators


def _file_in_use() -> Path:
    """Return the file that TunableOp reads for the first GPU, whose number it puts in the name."""
    name = os.environ.get("PYTORCH_TUNABLEOP_FILENAME", "tunableop_results.csv")
    if "%d" in name:
        return Path(name.replace("%d", "0", 1))
    stem, dot, suffix = name.rpartition(".")
    return Path(f"{stem}0.{suffix}" if dot else f"{name}0")


def _read_if_valid(path: Path, validators: dict[str, str]) -> ResultsFile:
    """Return a file's rows, or none if it is missing or if PyTorch would ignore it."""
    if validators and path.is_file() and path.stat().st_size:
        if (found := ResultsFile.read([path])).validators == validators:
            return found
        log.warning(f"{path} is of another build, so PyTorch ignores it.")
    return ResultsFile(validators)
