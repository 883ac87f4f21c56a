"""A policy as Tensile's DecisionTree logic, for families imported from Tensile."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import yaml

from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape, Variant
from tilewright.exports import approximation
from tilewright.exports.names import identifier, named_policies
from tilewright.exports.rendered import Rendered, describe_efficiency, stamp_text
from tilewright.learning.baselines.tensile_logic import LogicRegion, choose_solution
from tilewright.learning.baselines.tensile_trees import fit_region
from tilewright.learning.timings import FamilyTimings
from tilewright.policy.policy import VariantPolicy
from tilewright.policy.policy_set import PolicySet

_SHAPES, _DEPTH = 3000, 6
_JITTER = 1.0  # in log2 of each size
_FIELD = re.compile(r"\{(\w+)\}")
_TYPE_CODES = {
    "fp64": "D", "fp32": "S", "tf32": "S", "fp16": "H", "bf16": "B",
    "fp8": "F8", "bf8": "B8", "int8": "I8", "int32": "I",
}  # fmt: skip
_NAMES_ONLY = (
    "A benchmark CSV gives only the names of solutions. Before Tensile builds this file, complete "
    "Solutions, ProblemType and DeviceNames from the YAML files of the run that made the CSV"
)


def applies(heuristic: PolicySet) -> bool:
    return all(
        str(kernel.axes.get("solution")).startswith("Cijk_")
        and set(_FIELD.findall(str(kernel.axes["solution"]))) <= set(kernel.with_split(1).axes)
        for policy in heuristic.policies.values()
        for kernel in policy.kernels
    )


def solution_name(config: Config) -> str:
    return _FIELD.sub(lambda field: str(config.axes[field[1]]), str(config.axes["solution"]))


def render(heuristic: PolicySet, timings: FamilyTimings, calls: Mapping[str, float]) -> Rendered:
    """One logic file for each variant."""
    files, summaries = {}, []
    for name, _, policy in named_policies([heuristic]):
        path = f"{identifier(heuristic.target.name)}_{name}_dtree.yaml"
        files[path], summary = _logic_file(heuristic, policy, timings, calls)
        summaries.append(f"{path}: {summary}.")
    return Rendered(files, "\n".join(summaries))


def _logic_file(
    heuristic: PolicySet, policy: VariantPolicy, timings: FamilyTimings, calls: Mapping[str, float]
) -> tuple[str, str]:
    solutions, region = _fit_trees(heuristic, policy, timings, calls)
    names = list(map(solution_name, solutions))
    logic = {
        "MinimumRequiredVersion": "4.33.0",
        "ScheduleName": heuristic.target.name,
        "ArchitectureName": heuristic.target.arch,
        "CUCount": heuristic.target.cu_count,
        "DeviceNames": [],
        "ProblemType": _problem_type(policy.variant, names[0]),
        "Solutions": [_solution(index, config) for index, config in enumerate(solutions)],
        "LibraryType": "DecisionTree",
        "Library": [region],
    }
    text = yaml.safe_dump(logic, default_flow_style=None, sort_keys=False, width=100)
    written, by_name = yaml.safe_load(text), dict(zip(names, solutions, strict=True))
    own = describe_efficiency(
        lambda shape: by_name.get(read_back(written, shape) or ""), policy.variant, timings, calls
    )
    summary = f"{len(region['trees'])} trees for {len(solutions)} solutions. {own}"
    return stamp_text(heuristic, [policy], [own, _NAMES_ONLY], names) + text, summary


def read_back(logic: Mapping[str, Any], shape: Shape) -> str | None:
    """The name of the solution that a loaded logic file picks."""
    index = choose_solution(logic["Library"], shape)
    return None if index is None else str(logic["Solutions"][index]["SolutionNameMin"])


def _fit_trees(
    heuristic: PolicySet, policy: VariantPolicy, timings: FamilyTimings, calls: Mapping[str, float]
) -> tuple[list[Config], LogicRegion]:
    timed = approximation.trained_configs(timings, policy.variant)
    known = approximation.configs_by_kernel(timed, heuristic.max_split_k)
    centres = _without_audits(list(approximation.known_shapes(timings, calls, policy.variant)))
    shapes = _without_audits(_shapes_near(centres, policy.tables["ranges"]))
    rankings = [
        approximation.snap_to_existing(policy.rank(shape), shape, known) for shape in shapes
    ]
    # The fallback serves every K, so it needs a solution with no split, even if none comes first.
    unsplit = [c for kernel in policy.kernels for c in known.get(kernel, ()) if c.split_k == 1]
    firsts = [ranking[0] for ranking in rankings if ranking]
    spare = unsplit or [min(timed, key=lambda config: config.split_k)]
    configs = list(dict.fromkeys([*firsts, *spare]))
    losses = approximation.rank_losses(rankings, configs)
    region = dict(fit_region(shapes, configs, losses, heuristic.target.cu_count, _DEPTH))

    used = [tree["solution"] for tree in region["trees"]]
    region["trees"] = [{**tree, "solution": index} for index, tree in enumerate(region["trees"])]
    if "fallback" in region:
        used.append(region["fallback"])
        region["fallback"] = len(used) - 1
    return [configs[index] for index in used] or spare, region


def _shapes_near(centres: Sequence[Shape], ranges: Sequence[Sequence[int]]) -> list[Shape]:
    """The known shapes, and made-up ones around them."""
    rng = np.random.default_rng(0)

    def near(size: int, low: int, high: int) -> int:
        grain = math.gcd(size, 64)  # keeps the alignment, which a policy may depend on
        moved = grain * max(1, round(size / grain * 2 ** rng.normal(0, _JITTER)))
        return min(max(moved, low), high)

    shapes = [centres[index] for index in rng.permutation(len(centres))[:_SHAPES]]
    for index in rng.integers(len(centres), size=_SHAPES):
        *sizes, batch = centres[index]
        m, n, k = (near(size, *ranges[axis]) for axis, size in enumerate(sizes))
        shapes.append(Shape(m, n, k, batch))
    return shapes


def _without_audits(shapes: list[Shape]) -> list[Shape]:
    """A policy may hold an audit problem's measured winner, which must not be learned from."""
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
