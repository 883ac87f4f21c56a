"""Writes the tuned JSON files of vLLM and SGLang, with only the standard library."""

import json
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial

from tilewright.core import servers
from tilewright.core.instances import Config
from tilewright.core.ops.base import Problem
from tilewright.core.serving_layers import Experts, Layer, split_problem
from tilewright.core.targets import Target
from tilewright.exports import Rendered, installed_folder
from tilewright.exports.token_ranges import (
    NOISE,
    LayerTimes,
    TokenRanges,
    agreed_ranges,
    choose_ranges,
    comparable_counts,
)

# Neither server has a variable for the linear layers' files, which go into the package.
_LINEAR_FOLDERS = {
    servers.VLLM: "model_executor/layers/quantization/utils/configs",
    servers.SGLANG: "kernels/ops/gemm/configs",
}
_TRITON_FLAGS = {
    servers.VLLM: ("--moe-backend triton", "--linear-backend triton"),
    servers.SGLANG: ("--moe-runner-backend triton", "--fp8-gemm-backend triton"),
}
_FEW_EXPERTS = 64  # until tokens reach this many, one more expert can add a whole wave of tiles
_USUAL_TRITON = "3.8.0"  # SGLang falls back to the folder of any other version


@dataclass(frozen=True)
class TunedLayer:
    """A layer's configs, the server's default for it, and what the timings say of the two."""

    layer: Layer
    ranges: TokenRanges
    default: TokenRanges
    speedups: tuple[float, ...]  # over the default, at each token count at which it was timed
    version: str  # of the software that was timed


def times_by_layer(
    timings: Iterable[tuple[Problem, Config, float]], target: Target
) -> dict[Layer, LayerTimes]:
    """Group timings by layer and token count. Repeats of an instance give their median."""
    grouped: dict[tuple[Layer, int], dict[Config, list[float]]] = defaultdict(dict)
    for problem, config, time_us in timings:
        layer, tokens = split_problem(problem)
        launched = servers.to_config(servers.to_entry(config), layer, target)
        grouped[layer, tokens].setdefault(launched, []).append(time_us)
    layers: dict[Layer, dict[int, Mapping[Config, float]]] = defaultdict(dict)
    for (layer, tokens), timed in grouped.items():
        layers[layer][tokens] = {config: statistics.median(us) for config, us in timed.items()}
    return dict(layers)


def tune_layer(
    server: str,
    target: Target,
    layer: Layer,
    times: LayerTimes,
    version: str,
    is_allowed: Callable[[Config], bool],
    default: TokenRanges | None = None,
    noise: float = NOISE,
) -> TunedLayer:
    """Choose a layer's configs. Without a `default` from the server, the known one is used."""
    default = default or TokenRanges.of_rule(
        partial(servers.default_config, server, layer, target=target)
    )

    def is_usable(config: Config) -> bool:
        entry = servers.to_entry(config)
        return servers.is_valid_entry(server, layer, entry, target) and is_allowed(config)

    uneven_below = 0.0
    if isinstance(layer, Experts):
        uneven_below = min(_FEW_EXPERTS, layer.experts) * layer.ep / layer.top_k
    ranges = choose_ranges(times, default, is_usable, noise, uneven_below)
    counts = comparable_counts(times, default)
    speedups = (round(times[n][default(n)] / times[n][ranges(n)], 4) for n in counts)
    return TunedLayer(layer, ranges, default, tuple(speedups), version)


def render_layers(
    server: str,
    layers: Iterable[TunedLayer],
    devices: Collection[str],
    served: Container[Layer] = (),
) -> Rendered:
    """Return each layer's file for each of the server's names of the device.

    If `served` experts share a name with others, the steps that install them name their own folder.
    """
    title, summaries, moe_folder = servers.SERVER_TITLES[server], [], "$out"
    files: dict[str, str] = {}
    by_name: dict[str, list[TunedLayer]] = defaultdict(list)
    for tuned in layers:
        if not tuned.speedups:
            summaries.append(
                f"{tuned.layer} has no file: {title}'s default was never timed on it, so no "
                "config is known to be faster."
            )
            continue
        for name in dict.fromkeys(servers.file_name(server, tuned.layer, d) for d in devices):
            by_name[name].append(tuned)
    for name, sharing in by_name.items():
        path = folder_for(server, sharing[0].layer, sharing[0].version) + name
        files |= _files(path, agreed_ranges([each.ranges for each in sharing], sharing[0].default))
        if len(sharing) == 1:
            summaries.append(f"{name}: {_describe_gain(sharing[0])}.")
            continue
        summaries.append(
            f"{len(sharing)} layers share the name {name}, since {title} leaves what tells them "
            "apart out of it. That file has the default wherever they disagree. To serve one of "
            "them, use its own folder:"
        )
        for tuned in sharing:
            own = _own_folder(tuned.layer, [each.layer for each in sharing])
            files |= _files(f"{own}/{path}", tuned.ranges)
            summaries.append(f"  {own}: {_describe_gain(tuned)}.")
            if tuned.layer in served and isinstance(tuned.layer, Experts):
                moe_folder = f"$out/{own}"
    return Rendered(files, summaries, _install_steps(server, by_name, moe_folder))


def _files(path: str, ranges: TokenRanges) -> dict[str, str]:
    """Return a layer's file, and its `_down` file if the second GEMM has configs of its own."""
    halves = {n: servers.split_entry(servers.to_entry(c)) for n, c in ranges.by_key().items()}
    first, second = (_text({n: pair[gemm] for n, pair in halves.items()}) for gemm in (0, 1))
    return {path: first} | ({servers.down_file_name(path): second} if second != first else {})


def _text(entries: Mapping[int, Mapping[str, object]]) -> str:
    """Return a file, with its keys in order, because the earlier of two equally near keys wins."""
    lines = (f'    "{key}": {json.dumps(entries[key])}' for key in sorted(entries))
    return "{\n" + ",\n".join(lines) + "\n}\n"


def folder_for(server: str, layer: Layer, version: str) -> str:
    """Return where a layer's file lies within an export, for timings of that version."""
    if server == servers.VLLM or not isinstance(layer, Experts):
        return ""
    # SGLang reads each such folder's name as whole numbers, and fails on any other.
    triton = re.search(r"triton[-_ ]?([0-9]+\.[0-9]+\.[0-9]+)", version)
    return f"configs/triton_{(triton[1] if triton else _USUAL_TRITON).replace('.', '_')}/"


def _own_folder(layer: Layer, sharing: Sequence[Layer]) -> str:
    names = (f.name for f in fields(layer) if len({getattr(each, f.name) for each in sharing}) > 1)
    return ",".join(f"{name}={getattr(layer, name)}" for name in names)


def _describe_gain(tuned: TunedLayer) -> str:
    faster, count = sum(speedup > 1 for speedup in tuned.speedups), len(tuned.speedups)
    if not faster:
        return f"the default, which nothing beat at the {count} timed token counts"
    return (
        f"faster than the default at {faster} of {count} timed token counts, by up to "
        f"{max(tuned.speedups) - 1:.1%} in the timings that it was chosen from"
    )


def _install_steps(server: str, names: Collection[str], moe_folder: str) -> list[str]:
    steps, (moe_flag, linear_flag) = [], _TRITON_FLAGS[server]
    note = "# Only the Triton back end reads this. Where another is the default, {} chooses it."
    if any(name.startswith("E=") for name in names):
        steps += [
            note.format(moe_flag),
            f'export {servers.FOLDER_VARIABLES[server]}="{moe_folder}"',
        ]
        if server == servers.SGLANG:
            steps[-1] += "  # this hides the MoE files that SGLang ships"
    if any(name.startswith("N=") for name in names):
        folder = f"{installed_folder(server)}/{_LINEAR_FOLDERS[server]}/"
        steps += [note.format(linear_flag), f'cp --backup=numbered "$out"/N=*.json {folder}']
    return steps
