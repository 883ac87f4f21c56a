"""Exports a policy as AITER's Triton config JSON: a file for each N and K, with buckets of M."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import polars as pl

from tilewright.core.families import ceil_div
from tilewright.core.gemm_tiles import extra_block, has_fused_reduction
from tilewright.core.instances import TILE_AXES, Config, parse_config
from tilewright.core.ops.base import Shape, Variant
from tilewright.core.ops.gemm import Gemm, GemmPreshuffle
from tilewright.exports import ExportedFamily, ExportOptions, FamilyData, Rendered
from tilewright.exports.approximation import (
    AITER_FOLDER,
    describe_efficiency,
    known_shapes,
    log_distance,
    rank_losses,
    stamp_text,
    wrong_kernels,
)
from tilewright.exports.names import named_policies
from tilewright.learning.evaluation.scoring import times_by_problem
from tilewright.policy.policy import VariantPolicy
from tilewright.policy.policy_set import PolicySet

M_BOUNDS = (1, *(2**exponent for exponent in range(2, 14)))  # AITER looks up no others

_PRESHUFFLED_FP4 = "GEMM-AFP4WFP4_PRESHUFFLED"
_PRESHUFFLED_FP4_BOUNDS = (4, 8, 16, 31, *M_BOUNDS[4:])
_SCALE_BLOCK = 128
_MAX_FILES, _SIZES_FOR_DEFAULT = 100, 24
# AITER passes every key to its kernel as a keyword, so any other key makes the launch fail.
_KEYS = {
    "tile_m": "BLOCK_SIZE_M", "tile_n": "BLOCK_SIZE_N", "tile_k": "BLOCK_SIZE_K",
    "group_m": "GROUP_SIZE_M", "group_size_m": "GROUP_SIZE_M", "split_k": "NUM_KSPLIT",
    "warps": "num_warps", "num_warps": "num_warps",
    "stages": "num_stages", "num_stages": "num_stages",
    "waves_per_eu": "waves_per_eu", "matrix_instr_nonkdim": "matrix_instr_nonkdim",
    "kpack": "kpack", "cache_modifier": "cache_modifier",
}  # fmt: skip
# AITER's kernels need these. The values are what the built-in kernels were timed with.
_UNTUNED = {"GROUP_SIZE_M": 8, "NUM_KSPLIT": 1, "cache_modifier": None}
_UNTUNED_FP4 = {"waves_per_eu": 0, "matrix_instr_nonkdim": 0}  # 0 leaves it to the compiler

Buckets = dict[str, Config]


class _Inputs(TypedDict):
    pairs: int  # how many pairs of N and K are known
    files: list[list[int]]  # a shape for each pair that gets a file
    default: list[list[int]]  # the shapes that the default file is chosen on
    splits: dict[str, list[int]]  # those that were timed, for each K
    substitutes: list[list[Any]]  # a timed shape and its best config among those that AITER takes


def accepts(op: str, kernel: Config) -> bool:
    needed = {_KEYS[axis] for axis in (*TILE_AXES, "warps", "stages")}
    keys = {_KEYS.get(axis.lower()) for axis in kernel.axes}
    return op in (Gemm.op, GemmPreshuffle.op) and needed <= keys


def config_name(variant: Variant) -> str | None:
    """Return the name under which AITER looks up a variant's configs, or None if it never does."""
    suffix = "_PRESHUFFLED" * (variant.op == GemmPreshuffle.op)
    if variant.dtype == "fp4":
        return f"GEMM-AFP4WFP4{suffix}"
    is_8_bit = variant.dtype in ("fp8", "bf8", "int8")
    if variant.scaling == "block":
        return f"GEMM-A8W8_BLOCKSCALE{suffix}" if is_8_bit else None
    if suffix:
        return None
    return "GEMM-A8W8" if is_8_bit else "GEMM-A16W16" if variant.dtype in ("fp16", "bf16") else None


def collect_inputs(policy: VariantPolicy, data: FamilyData) -> _Inputs:
    """Return a shape for each of the most used pairs of N and K, and what was timed."""
    call_counts: Counter[tuple[int, int]] = Counter()
    examples: dict[tuple[int, int], Shape] = {}
    for shape, count in known_shapes(data, policy.variant).most_common():
        call_counts[shape.n, shape.k] += count
        examples.setdefault((shape.n, shape.k), shape)
    shapes = [list(examples[pair]) for pair, _ in call_counts.most_common()]

    name = config_name(policy.variant) or ""
    needs_substitutes = name == _PRESHUFFLED_FP4 or not all(
        _takes_kernel(name, kernel, m=1) for kernel in policy.kernels
    )
    training = set(data.timings.training["problem"].unique())
    splits, substitutes = defaultdict[int, set[int]](set), list[list[Any]]()
    measured = times_by_problem(pl.concat([data.timings.training, data.timings.audit]))
    for problem, times in measured.items():
        if problem.variant == policy.variant:
            splits[problem.shape.k].update(config.split_k for config in times)
            if needs_substitutes and problem.key in training:
                taken = [config for config in times if _takes_kernel(name, config, problem.shape.m)]
                best = sorted(taken, key=times.__getitem__)[:1]
                substitutes += [[list(problem.shape), config.key] for config in best]
    return {
        "pairs": len(shapes),
        "files": shapes[:_MAX_FILES],
        "default": shapes[:: ceil_div(len(shapes), _SIZES_FOR_DEFAULT) or 1],
        "splits": {str(k): sorted(splits[k]) for k in sorted(splits)},
        "substitutes": sorted(substitutes),
    }


def render_families(
    families: Sequence[ExportedFamily], options: ExportOptions
) -> Iterator[Rendered]:
    return (_render_family(*family, options) for family in families)


def _render_family(
    policy_set: PolicySet, inputs: Mapping[str, _Inputs], data: FamilyData, options: ExportOptions
) -> Rendered:
    """Return a folder for each variant, since AITER's file names omit the layout and dtype."""
    files, summaries, steps = dict[str, str](), list[str](), list[str]()
    arch = re.sub("[^a-z0-9_]", "_", policy_set.target.arch)
    for folder, _, policy in named_policies([policy_set]):
        if not (name := config_name(policy.variant)):
            summaries.append(f"{folder}: left out, as AITER has no Triton GEMM of this type.")
            continue
        stored = inputs[policy.variant.name]
        chooser = _ConfigChooser.of(name, policy_set, policy, stored, data)
        wanted = options.shapes.get(policy.variant, ())
        if not (tables := chooser.tables(stored, wanted)):
            summaries.append(f"{folder}: left out, as no timed kernel has {_tile_rule(name)}.")
            continue
        for suffix, buckets in tables.items():
            entries = {key: _config_entry(name, config) for key, config in buckets.items()}
            nested = f"{_nested_folder(arch, name)}/{name + suffix if suffix else 'DEFAULT'}"
            for path in (nested, f"{arch}-{name}{suffix}"):
                files[f"{folder}/{path}.json"] = json.dumps(entries, indent=4) + "\n"
        summary = _summary(name, policy, tables, stored["pairs"], data)
        kernels = (config.kernel.key for buckets in tables.values() for config in buckets.values())
        files[f"{folder}/stamp.txt"] = stamp_text([(policy_set, policy)], [summary], kernels)
        summaries.append(f"{folder}: {summary}.")
        steps += _install_steps(folder, arch, name)
    return Rendered(files, summaries, steps)


def look_up(name: str, tables: Mapping[str, Mapping[str, Any]], shape: Shape) -> Any:
    """Return the entry that AITER finds for a shape. `tables` is keyed by `-N=..-K=..` or ""."""
    buckets = tables.get(f"-N={shape.n}-K={shape.k}") or tables[""]
    keys = (f"M_LEQ_{bound}" for bound in _m_bounds(name) if shape.m <= bound)
    return buckets[next((key for key in keys if key in buckets), "any")]


@dataclass(frozen=True)
class _ConfigChooser:
    """Turns one variant's rankings into buckets of configs that AITER's kernel `name` can run."""

    name: str
    policy: VariantPolicy
    splits: Mapping[int, Sequence[int]]  # that were timed and are within the cap, for each K
    substitutes: Mapping[Shape, Config]

    @classmethod
    def of(
        cls,
        name: str,
        policy_set: PolicySet,
        policy: VariantPolicy,
        inputs: _Inputs,
        data: FamilyData,
    ) -> "_ConfigChooser":
        caps, wrong = policy_set.limits, wrong_kernels(data, policy.variant)
        splits = {
            int(k): [split for split in timed if split <= (caps.max_split_k or split)]
            for k, timed in inputs["splits"].items()
        }
        substitutes = {
            Shape(*sizes): config
            for sizes, key in inputs["substitutes"]
            if (config := parse_config(key)).kernel not in wrong
            and (not caps.max_configs or config.kernel in policy.kernels)
        }
        return cls(name, policy, splits, substitutes)

    def tables(self, inputs: _Inputs, wanted: Sequence[Shape]) -> dict[str, Buckets]:
        """Return the buckets of each file by its suffix, or nothing if no kernel suits AITER."""
        # The default file serves every K, however short, so it cannot split.
        tables = {"": self._buckets([*map(Shape._make, inputs["default"])], may_split=False)}
        for shape in (*map(Shape._make, inputs["files"]), *wanted):
            if (suffix := f"-N={shape.n}-K={shape.k}") not in tables:
                tables[suffix] = self._buckets([shape], may_split=True)
        return tables if all(tables.values()) else {}

    def _buckets(self, shapes: Sequence[Shape], may_split: bool) -> Buckets:
        """Return, for each range of M, the config that the policy ranks highest across it."""
        bounds, chosen = _m_bounds(self.name), list[Config]()
        for low, high in zip((0, *bounds), (*bounds, 2 * bounds[-1]), strict=True):
            ms = sorted({high, max(low + 1, high * 3 // 4), max(low + 1, high * 5 // 8)})
            samples = [_nearest_non_audit(shape._replace(m=m)) for shape in shapes for m in ms]
            rankings = [self._ranking(sample, high, may_split) for sample in samples]
            if not (configs := list(dict.fromkeys(c for ranking in rankings for c in ranking))):
                return {}
            chosen.append(configs[int(rank_losses(rankings, configs).sum(axis=0).argmin())])
        buckets = {
            f"M_LEQ_{bound}": config
            for bound, config, following in zip(bounds, chosen, chosen[1:], strict=False)
            if config != following or bound == bounds[-1]  # AITER reports `any` as not tuned
        }
        return {**buckets, "any": chosen[-1]}

    def _ranking(self, shape: Shape, max_m: int, may_split: bool) -> list[Config]:
        """Return the policy's configs that AITER takes, or else the nearest timed one."""
        ranking = [c for c in self.policy.contenders(shape) if _takes_kernel(self.name, c, max_m)]
        if not ranking:
            timed = (s for s, c in self.substitutes.items() if _takes_kernel(self.name, c, max_m))
            nearest = min(timed, key=lambda other: log_distance(shape, other), default=None)
            ranking = [self.substitutes[nearest]] if nearest else []
        return list(dict.fromkeys(self._lower_split(c, shape.k, may_split) for c in ranking))

    def _lower_split(self, config: Config, k: int, may_split: bool) -> Config:
        """Return the config with its split lowered to one that was timed and that divides K evenly.

        AITER changes an uneven split, or its block-scaled kernel gives NaN. For a K that was never
        timed, a split that was timed at any other K will do.
        """
        timed = self.splits[k] if k in self.splits else set().union(*self.splits.values())
        even = (s for s in timed if s <= config.split_k and k % (s * config.tile[2]) == 0)
        split = max(even, default=1) if may_split else 1
        return config if split == config.split_k else config.with_split(split)


def _takes_kernel(name: str, config: Config, m: int) -> bool:
    """Return whether AITER's kernel runs this config, for an M of `m`, without changing it."""
    tile_m, _, tile_k = config.tile
    if has_fused_reduction(config):  # AITER always sums its slices in a second launch
        return False
    if any(map(extra_block, config.tile)) or tile_k < (128 if "FP4" in name else 16):
        return False
    if name == _PRESHUFFLED_FP4:  # its scales are shuffled only from an M of 32
        return (tile_m >= 32) == (m >= 32)
    return "BLOCKSCALE" not in name or tile_k == _SCALE_BLOCK


def _tile_rule(name: str) -> str:
    if name == _PRESHUFFLED_FP4:
        return "tile_k from 128, with tile_m below 32 for an M below 32, and from 32 for the rest"
    depth = f"of {_SCALE_BLOCK}" if "BLOCKSCALE" in name else f"from {128 if 'FP4' in name else 16}"
    return f"what AITER needs: powers of two, a tile_k {depth}, and no fused reduction"


def _m_bounds(name: str) -> tuple[int, ...]:
    return _PRESHUFFLED_FP4_BOUNDS if name == _PRESHUFFLED_FP4 else M_BOUNDS


def _nearest_non_audit(shape: Shape) -> Shape:
    """Return the shape, with M raised until it is not an audit shape.

    The policy may hold an audit problem's measured winner, which would inflate the export's score.
    """
    while shape.is_audit:
        shape = shape._replace(m=shape.m + (16 if shape.m >= 128 else 1))
    return shape


def _config_entry(name: str, config: Config) -> dict[str, Any]:
    entry = {_KEYS[axis.lower()]: value for axis, value in config.items if axis.lower() in _KEYS}
    defaults = _UNTUNED | (_UNTUNED_FP4 if "FP4" in name else {})
    modifier = f".{str(entry.get('cache_modifier')).lstrip('.')}"
    return {
        **entry,
        **{key: value for key, value in defaults.items() if key not in entry},
        "cache_modifier": modifier if modifier in (".ca", ".cg", ".cv") else None,
    }


def _summary(
    name: str, policy: VariantPolicy, tables: Mapping[str, Buckets], pairs: int, data: FamilyData
) -> str:
    configs = [config for buckets in tables.values() for config in buckets.values()]
    dropped = sorted({axis for c in configs for axis in c.axes if axis.lower() not in _KEYS})
    sentences = [
        f"{len(tables) - 1} of {max(pairs, len(tables) - 1):,} known pairs of N and K have a file",
        "Any other gets the default file, which sees only M and cannot split",
        *[f"AITER has no key for {', '.join(dropped)}, which is left out"] * bool(dropped),
        describe_efficiency(lambda shape: look_up(name, tables, shape), policy.variant, data),
    ]
    return ". ".join(sentences)


def _nested_folder(arch: str, name: str) -> str:
    return f"{arch}/triton/gemm/{name.lower().replace('-', '_')}"


def _install_steps(folder: str, arch: str, name: str) -> list[str]:
    """Return shell lines that copy the layout which the user's release of AITER reads.

    AITER reads only the folder that holds its default, so adding the nested layout to a release
    that has the flat one would hide all of its own files.
    """
    nested, flat = _nested_folder(arch, name), f"{arch}-{name}"
    return [
        f"# {folder}: AITER's default stays in use, and a file that is replaced is kept as NAME~.",
        f"configs={AITER_FOLDER}/ops/triton/configs",
        f'if [ -e "$configs/gemm/{flat}.json" ]; then  # a release with the flat layout',
        f'  cp -b "$out"/{folder}/{flat}-N=*.json "$configs/gemm/"',
        "else",
        f'  from="$out/{folder}/{nested}" to="$configs/{nested}"',
        f'  mkdir -p "$to" && cp -b "$from"/{name}-N=*.json "$to/"',
        '  [ -e "$to/DEFAULT.json" ] || cp "$from/DEFAULT.json" "$to/"',
        "fi",
    ]
