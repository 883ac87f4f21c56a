"""Exports a policy as DecisionTree logic for rocBLAS's Tensile. hipBLASLt no longer reads it."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
import yaml

from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Shape, Variant
from tilewright.core.targets import Target
from tilewright.exports import ExportedFamily, ExportOptions, FamilyData, Rendered
from tilewright.exports.approximation import (
    configs_by_kernel,
    describe_efficiency,
    known_shapes,
    rank_losses,
    snap_to_existing,
    stamp_text,
)
from tilewright.exports.names import identifier, named_policies
from tilewright.learning.baselines.tensile_logic import LogicRegion, choose_solution
from tilewright.learning.baselines.tensile_trees import fit_region
from tilewright.policy.policy import VariantPolicy
from tilewright.policy.policy_set import PolicySet

_SHAPES, _DEPTH = 3000, 6
_JITTER = 1.0  # in log2 of each size
_FIELD = re.compile(r"\{(\w+)\}")
_TYPE_CODES = {
    "fp64": "D", "fp32": "S", "tf32": "S", "fp16": "H", "bf16": "B",
    "fp8": "F8", "bf8": "B8", "int8": "I8", "int32": "I",
}  # fmt: skip
# Tensile reads a logic file only if its name holds this. Later architectures go by their own names.
_CODE_NAMES = {
    "gfx803": "r9nano", "gfx900": "vega10", "gfx906": "vega20", "gfx908": "arcturus",
    "gfx90a": "aldebaran", "gfx942": "aquavanjaram942",
    "gfx1010": "navi10", "gfx1011": "navi12", "gfx1012": "navi14",
    "gfx1030": "navi21", "gfx1031": "navi22", "gfx1032": "navi23", "gfx1034": "navi24",
    "gfx1035": "rembrandt", "gfx1100": "navi31", "gfx1101": "navi32", "gfx1102": "navi33",
}  # fmt: skip
_NAMES_ONLY = (
    "A benchmark CSV gives only the names of solutions. Before Tensile builds this file, complete "
    "Solutions, ProblemType and DeviceNames from the YAML files of the run that made the CSV"
)


class _Inputs(TypedDict):
    shapes: list[list[int]]  # that the trees are fitted around
    solutions: list[str]  # the keys of the timed configs that the trees may name


def accepts(op: str, kernel: Config) -> bool:
    name = str(kernel.axes.get("solution"))
    return name.startswith("Cijk_") and set(_FIELD.findall(name)) <= set(kernel.with_split(1).axes)


def solution_name(config: Config) -> str:
    return _FIELD.sub(lambda field: str(config.axes[field[1]]), str(config.axes["solution"]))


def collect_inputs(policy: VariantPolicy, data: FamilyData) -> _Inputs:
    """Return the variant's known shapes, and the timed configs of the policy's kernels."""
    rows, kernels = data.timings.training, set(policy.kernels)
    keys = [key for key in rows["problem"].unique() if parse_problem(key).variant == policy.variant]
    timed = [*map(parse_config, rows.filter(rows["problem"].is_in(keys))["config"].unique().sort())]
    last_resort = min(timed, key=lambda config: config.split_k, default=None)
    shapes = _without_audits(list(known_shapes(data, policy.variant)))
    return {
        "shapes": [list(shape) for shape in shapes],
        "solutions": [c.key for c in timed if c.kernel in kernels or c == last_resort],
    }


def render_families(
    families: Sequence[ExportedFamily], options: ExportOptions
) -> Iterator[Rendered]:
    return (_render_family(*family) for family in families)


def _render_family(
    policy_set: PolicySet, inputs: Mapping[str, _Inputs], data: FamilyData
) -> Rendered:
    """Return one logic file for each variant."""
    files, summaries, target = {}, [], policy_set.target
    for name, _, policy in named_policies([policy_set]):
        path = f"{_code_name(target)}_{identifier(target.name)}_{name}_dtree.yaml"
        files[path], summary = _logic_file(policy_set, policy, inputs[policy.variant.name], data)
        summaries.append(f"{path}: {summary}.")
    logic = f"library/src/blas3/Tensile/Logic/asm_full/{_code_name(target)}"
    steps = [
        "# For rocBLAS only: hipBLASLt's TensileLite no longer reads decision trees.",
        "# First complete Solutions, ProblemType and DeviceNames, as each file's comments say.",
        f"# Then, in rocBLAS's source, whose Tensile must know {identifier(target.arch)}:",
        f"mkdir -p {logic}",
        *(f'cp "$out/{path}" {logic}/' for path in files),
        f"./install.sh --architecture {identifier(target.arch)}",
        "export TENSILE_EXPERIMENTAL_SELECTION=2  # without it, the tuned tables still pick",
    ]
    return Rendered(files, summaries, steps)


def _code_name(target: Target) -> str:
    return _CODE_NAMES.get(target.arch, identifier(target.arch))


def _logic_file(
    policy_set: PolicySet, policy: VariantPolicy, inputs: _Inputs, data: FamilyData
) -> tuple[str, str]:
    solutions, region = _fit_trees(policy_set, policy, inputs)
    names = list(map(solution_name, solutions))
    logic = {
        "MinimumRequiredVersion": "4.33.0",
        "ScheduleName": _code_name(policy_set.target),
        "ArchitectureName": policy_set.target.arch,
        "CUCount": policy_set.target.cu_count,
        "DeviceNames": [],
        "ProblemType": _problem_type(policy.variant, names[0]),
        "Solutions": [_solution(index, config) for index, config in enumerate(solutions)],
        # As in rocBLAS's own trees. Otherwise they would displace, or clash with, its tuned tables.
        "PerfMetric": "ExperimentalDTree",
        "LibraryType": "DecisionTree",
        "Library": [region],
    }
    text = yaml.safe_dump(logic, default_flow_style=None, sort_keys=False, width=100)
    written, by_name = yaml.safe_load(text), dict(zip(names, solutions, strict=True))
    efficiency = describe_efficiency(
        lambda shape: by_name.get(read_back(written, shape) or ""), policy.variant, data
    )
    summary = f"{len(region['trees'])} trees for {len(solutions)} solutions. {efficiency}"
    return stamp_text([(policy_set, policy)], [efficiency, _NAMES_ONLY], names) + text, summary


def read_back(logic: Mapping[str, Any], shape: Shape) -> str | None:
    """Return the name of the solution that a loaded logic file picks."""
    index = choose_solution(logic["Library"], shape)
    return None if index is None else str(logic["Solutions"][index]["SolutionNameMin"])


def _fit_trees(
    policy_set: PolicySet, policy: VariantPolicy, inputs: _Inputs
) -> tuple[list[Config], LogicRegion]:
    """Fit Tensile's trees to the policy's rankings. Return them with the solutions they index."""
    timed = [parse_config(key) for key in inputs["solutions"]]
    existing = configs_by_kernel(timed, policy_set.max_split_k)
    centres = [Shape(*row) for row in inputs["shapes"]]
    shapes = _without_audits(_shapes_near(centres, policy.ranges))
    rankings = [snap_to_existing(policy.contenders(shape), shape, existing) for shape in shapes]
    # The fallback serves every K, so it needs a solution with no split, even if none comes first.
    unsplit = [c for kernel in policy.kernels for c in existing.get(kernel, ()) if c.split_k == 1]
    firsts = [ranking[0] for ranking in rankings if ranking]
    fallbacks = unsplit or [min(timed, key=lambda config: config.split_k)]
    configs = list(dict.fromkeys([*firsts, *fallbacks]))
    losses = rank_losses(rankings, configs)
    region = dict(fit_region(shapes, configs, losses, policy_set.target.cu_count, _DEPTH))

    used = [tree["solution"] for tree in region["trees"]]
    region["trees"] = [{**tree, "solution": index} for index, tree in enumerate(region["trees"])]
    if "fallback" in region:
        used.append(region["fallback"])
        region["fallback"] = len(used) - 1
    return [configs[index] for index in used] or fallbacks, region


def _shapes_near(centres: Sequence[Shape], ranges: Sequence[Sequence[int]]) -> list[Shape]:
    """Return a sample of the known shapes, and synthetic ones around them."""
    rng = np.random.default_rng(0)

    def near(size: int, low: int, high: int) -> int:
        alignment = math.gcd(size, 64)  # kept, because a policy may depend on it
        moved = alignment * max(1, round(size / alignment * 2 ** rng.normal(0, _JITTER)))
        return min(max(moved, low), high)

    shapes = [centres[index] for index in rng.permutation(len(centres))[:_SHAPES]]
    for index in rng.integers(len(centres), size=_SHAPES):
        *sizes, batch = centres[index]
        m, n, k = (near(size, *ranges[axis]) for axis, size in enumerate(sizes))
        shapes.append(Shape(m, n, k, batch))
    return shapes


def _without_audits(shapes: list[Shape]) -> list[Shape]:
    """Drop audit shapes: the policy may hold their winners, which would inflate the score."""
    return [shape for shape in shapes if not shape.is_audit] or shapes


def _problem_type(variant: Variant, name: str) -> dict[str, Any]:
    return {
        "OperationType": "GEMM",
        "DataType": _TYPE_CODES[variant.dtype],
        "DestDataType": _TYPE_CODES[variant.out_dtype],
        "HighPrecisionAccumulate": "BH_" in name.partition("MT")[0],
        "TransposeA": variant.layout[0] == "r",
        "TransposeB": variant.layout[1] == "r",
        "Batched": True,
    }


def _solution(index: int, config: Config) -> dict[str, Any]:
    return {
        "SolutionIndex": index,
        "SolutionNameMin": solution_name(config),
        **dict(zip(("MacroTile0", "MacroTile1", "DepthU"), config.tile, strict=True)),
        # A name leaves out a split that all solutions share, and then it is not known.
        **({"GlobalSplitU": config.split_k} if "{split_k}" in config.key else {}),
    }
