"""Exports a policy as AITER's Triton config JSON: a file for each N and K, with buckets of M."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from tilewright.core.families import ceil_div
from tilewright.core.instances import TILE_AXES, Config
from tilewright.core.ops.base import Shape, Variant
from tilewright.core.ops.gemm import Gemm, GemmPreshuffle
from tilewright.exports import FamilyData, Rendered
from tilewright.exports.approximation import (
    describe_efficiency,
    known_shapes,
    rank_losses,
    stamp_text,
)
from tilewright.exports.names import named_policies
from tilewright.policy.policy import VariantPolicy
from tilewright.policy.policy_set import PolicySet

M_BOUNDS = (1, *(2**exponent for exponent in range(2, 14)))  # AITER looks up no others

_MAX_FILES, _SIZES_FOR_DEFAULT = 100, 24
_KEYS = {
    "tile_m": "BLOCK_SIZE_M", "tile_n": "BLOCK_SIZE_N", "tile_k": "BLOCK_SIZE_K",
    "group_m": "GROUP_SIZE_M", "group_size_m": "GROUP_SIZE_M", "split_k": "NUM_KSPLIT",
    "warps": "num_warps", "stages": "num_stages",
}  # fmt: skip
# AITER's kernels need these. The values are what the built-in kernels were timed with.
_UNTUNED = {"GROUP_SIZE_M": 8, "NUM_KSPLIT": 1, "cache_modifier": None}
_TYPES = {"fp16": "A16W16", "bf16": "A16W16", "fp8": "A8W8", "int8": "A8W8", "fp4": "AFP4WFP4"}

Buckets = dict[str, Config]


class _Inputs(TypedDict):
    pairs: int  # how many pairs of N and K are known
    files: list[list[int]]  # a shape for each pair that gets a file
    default: list[list[int]]  # the shapes that the default file is chosen on


def accepts(op: str, kernel: Config) -> bool:
    needed = {_KEYS[axis] for axis in (*TILE_AXES, "warps", "stages")}
    return op in (Gemm.op, GemmPreshuffle.op) and needed <= _config_entry(kernel).keys()


def collect_inputs(policy: VariantPolicy, data: FamilyData) -> _Inputs:
    """Return one shape for each of the most used pairs of N and K."""
    call_counts: Counter[tuple[int, int]] = Counter()
    examples: dict[tuple[int, int], Shape] = {}
    for shape, count in known_shapes(data, policy.variant).most_common():
        call_counts[shape.n, shape.k] += count
        examples.setdefault((shape.n, shape.k), shape)
    shapes = [list(examples[pair]) for pair, _ in call_counts.most_common()]
    stride = ceil_div(len(shapes), _SIZES_FOR_DEFAULT) or 1
    return {"pairs": len(shapes), "files": shapes[:_MAX_FILES], "default": shapes[::stride]}


def render_family(
    policy_set: PolicySet, inputs: Mapping[str, _Inputs], data: FamilyData
) -> Rendered:
    """Return a folder for each variant, since AITER's file names omit the layout and dtype."""
    files: dict[str, str] = {}
    summaries = []
    for folder, _, policy in named_policies([policy_set]):
        texts, summary = _variant_files(policy_set, policy, inputs[policy.variant.name], data)
        files |= {f"{folder}/{name}": text for name, text in texts.items()}
        summaries.append(f"{folder}: {summary}.")
    return Rendered(files, summaries)


def read_back(files: Mapping[str, str], stem: str, shape: Shape) -> dict[str, Any]:
    """Return the entry that AITER's reader finds for a shape."""
    text = files.get(f"{stem}-N={shape.n}-K={shape.k}.json") or files[f"{stem}.json"]
    buckets = json.loads(text)
    keys = [
        *(f"M_LEQ_{bound}" for bound in M_BOUNDS if shape.m <= bound),
        *(f"M_GEQ_{bound}" for bound in reversed(M_BOUNDS) if shape.m >= bound),
    ]
    return dict(buckets[next((key for key in keys if key in buckets), "any")])


def _variant_files(
    policy_set: PolicySet, policy: VariantPolicy, inputs: _Inputs, data: FamilyData
) -> tuple[dict[str, str], str]:
    stem = _file_stem(policy_set.target.arch, policy.variant)
    # The default file serves every K, however short, so it cannot split.
    tables = {stem: _buckets(policy, [*map(Shape._make, inputs["default"])], may_split=False)}
    for shape in map(Shape._make, inputs["files"]):
        tables[f"{stem}-N={shape.n}-K={shape.k}"] = _buckets(policy, [shape], may_split=True)
    files: dict[str, str] = {}
    configs: dict[str, Config] = {}
    for name, buckets in tables.items():
        entries = {key: _config_entry(config) for key, config in buckets.items()}
        files[f"{name}.json"] = json.dumps(entries, indent=4) + "\n"
        configs.update({json.dumps(entries[key]): config for key, config in buckets.items()})
    efficiency = describe_efficiency(
        lambda shape: configs[json.dumps(read_back(files, stem, shape))], policy.variant, data
    )
    summary = (
        f"{len(files) - 1} of {inputs['pairs']:,} known pairs of N and K have a file. Any other "
        f"gets the default file, which sees only M and cannot split. {efficiency}"
    )
    kernels = (config.kernel.key for config in configs.values())
    return {**files, "stamp.txt": stamp_text(policy_set, [policy], [summary], kernels)}, summary


def _buckets(policy: VariantPolicy, shapes: Sequence[Shape], may_split: bool) -> Buckets:
    """Return, for each range of M, the config that the policy ranks highest across it."""
    chosen = []
    for low, high in zip((0, *M_BOUNDS), (*M_BOUNDS, 2 * M_BOUNDS[-1]), strict=True):
        ms = {high, max(low + 1, high * 3 // 4), max(low + 1, high * 5 // 8)}
        samples = [_nearest_non_audit(shape._replace(m=m)) for shape in shapes for m in sorted(ms)]
        rankings = list(map(policy.rank, samples))
        if not may_split:
            rankings = [list(dict.fromkeys(map(_unsplit, ranking))) for ranking in rankings]
        chosen.append(_best_ranked(rankings))
    buckets = {
        f"M_LEQ_{bound}": config
        for bound, config, following in zip(M_BOUNDS, chosen, chosen[1:], strict=False)
        if config != following or bound == M_BOUNDS[-1]  # AITER reports `any` as not tuned
    }
    return {**buckets, "any": chosen[-1]}


def _best_ranked(rankings: Sequence[Sequence[Config]]) -> Config:
    configs = list(dict.fromkeys(config for ranking in rankings for config in ranking))
    return configs[int(rank_losses(rankings, configs).sum(axis=0).argmin())]


def _nearest_non_audit(shape: Shape) -> Shape:
    """Return the shape, with M raised until it is not an audit shape.

    The policy may hold an audit problem's measured winner, which would inflate the export's score.
    """
    while shape.is_audit:
        shape = shape._replace(m=shape.m + (16 if shape.m >= 128 else 1))
    return shape


def _unsplit(config: Config) -> Config:
    return config.with_split(1) if config.split_k > 1 else config


def _config_entry(config: Config) -> dict[str, Any]:
    entry = {_KEYS.get(axis, axis): value for axis, value in config.items}
    return entry | {key: value for key, value in _UNTUNED.items() if key not in entry}


def _file_stem(arch: str, variant: Variant) -> str:
    name = _TYPES.get(variant.dtype, variant.dtype.upper())
    if variant.scaling == "block" and name == "A8W8":
        name += "_BLOCKSCALE"
    if variant.op == GemmPreshuffle.op:
        name += "_PRESHUFFLED"
    return f"{re.sub('[^a-z0-9_]', '_', arch)}-GEMM-{name}"
