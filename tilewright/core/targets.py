"""Defines targets, the device models that results belong to, and facts about known devices."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

from tilewright.core.dtypes import element_bytes
from tilewright.core.errors import TilewrightError, unknown_name_error

_MAX_CPU_THREADS = 8  # past this, waking the threads takes longer than a small kernel

# Shared memory (LDS) that one workgroup may use, where it is not 64 KiB.
_SHARED_KIB = {"gfx950": 160, "sm_80": 163, "sm_86": 99, "sm_89": 99, "sm_90": 227, "sm_100": 227}

# Marketing names, with the architecture and CUs that one process sees (of an MI250X, one die).
# Among models that are alike in both, the order decides the targets' names: see `LATER_MODELS`.
_DEVICES = {
    "mi25": ("gfx900", 64), "mi50": ("gfx906", 60), "mi60": ("gfx906", 64),
    "mi100": ("gfx908", 120),
    "mi210": ("gfx90a", 104), "mi250": ("gfx90a", 104), "mi250x": ("gfx90a", 110),
    "mi300a": ("gfx942", 228), "mi300x": ("gfx942", 304), "mi325x": ("gfx942", 304),
    "mi308x": ("gfx942", 80),
    "mi350x": ("gfx950", 256), "mi355x": ("gfx950", 256),
    "rx6900xt": ("gfx1030", 80), "rx6950xt": ("gfx1030", 80), "rx6800xt": ("gfx1030", 72),
    "rx6800": ("gfx1030", 60), "w6800": ("gfx1030", 60), "rx6700xt": ("gfx1031", 40),
    "rx7900xtx": ("gfx1100", 96), "w7900": ("gfx1100", 96), "rx7900xt": ("gfx1100", 84),
    "rx7900gre": ("gfx1100", 80), "w7800": ("gfx1100", 70),
    "rx7800xt": ("gfx1101", 60), "rx7700xt": ("gfx1101", 54), "rx7600": ("gfx1102", 32),
    "rx9070xt": ("gfx1201", 64), "r9700": ("gfx1201", 64), "rx9070": ("gfx1201", 56),
    "rx9070gre": ("gfx1201", 48), "rx9060xt": ("gfx1200", 32),
    "v100": ("sm_70", 80), "a100": ("sm_80", 108), "a800": ("sm_80", 108),
    "h100": ("sm_90", 132), "h200": ("sm_90", 132), "gh200": ("sm_90", 132),
    "h800": ("sm_90", 132), "h100nvl": ("sm_90", 132), "h100pcie": ("sm_90", 114),
    "b200": ("sm_100", 148),
}  # fmt: skip
_FIRST_MODELS = {size: model for model, size in reversed(_DEVICES.items())}
# The first model of an architecture and CU count has the target that those two give, such as h100
# or gfx942_80. Each of these later ones is a target under its own name.
LATER_MODELS = frozenset(_DEVICES.keys() - _FIRST_MODELS.values())

# Dense peak rates from the makers' data sheets: the boost clock in GHz, then one CU's operations
# per cycle on elements of 8, 4, 2 and 1 bytes, and on narrower ones. The rate for 4 bytes is that
# of tf32 where the device has it, since libraries time tf32 under the name fp32.
# A key that is cut short, such as gfx11, covers the rest of its generation at a high clock.
_PEAK_RATES = {
    "gfx80": (1.5, 8, 128, 128, 128, 128),
    "gfx900": (1.6, 8, 128, 256, 512, 512),
    "gfx906": (1.8, 64, 128, 256, 512, 1024),
    "gfx908": (1.502, 64, 256, 1024, 1024, 1024),
    "gfx90a": (1.7, 256, 256, 1024, 1024, 1024),
    "gfx94": (2.1, 256, 1024, 2048, 4096, 4096),
    "gfx950": (2.4, 128, 2048, 4096, 8192, 16384),
    "gfx10": (2.9, 8, 128, 256, 512, 1024),
    "gfx1100": (2.5, 8, 256, 512, 512, 1024),
    "gfx11": (3.0, 8, 256, 512, 512, 1024),
    "gfx1200": (3.2, 8, 256, 1024, 2048, 4096),
    "gfx1201": (2.97, 8, 256, 1024, 2048, 4096),
    "sm_70": (1.6, 64, 128, 1024, 1024, 1024),
    "sm_75": (2.0, 4, 128, 1024, 2048, 4096),
    "sm_80": (1.41, 128, 1024, 2048, 4096, 8192),
    "sm_86": (2.0, 4, 512, 1024, 2048, 4096),
    "sm_89": (2.6, 4, 512, 1024, 2048, 4096),
    "sm_90": (1.98, 256, 2048, 4096, 8192, 8192),
    "sm_100": (2.1, 128, 4096, 8192, 16384, 32768),
    "sm_120": (2.9, 4, 512, 1024, 2048, 4096),
}
_RATE_WIDTHS = (8, 4, 2, 1, 0.5)


@dataclass(frozen=True)
class Target:
    """A device model: its name, its architecture and its number of compute units (CUs)."""

    name: str
    arch: str
    cu_count: int
    # The marketing names, in lower case, of the devices whose timings belong here. With none, any
    # device of this architecture and CU count will do.
    models: tuple[str, ...] = field(default=(), compare=False, repr=False)

    def __post_init__(self) -> None:
        # The name becomes a folder, a partition key and a C++ namespace.
        if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,63}", self.name):
            raise TilewrightError(
                f"{self.name!r} cannot name a target. Use lower-case letters, digits, _, . and -."
            )
        if not 1 <= self.cu_count < 2**20:
            raise TilewrightError(f"Target {self.name} cannot have {self.cu_count} CUs.")

    def __str__(self) -> str:
        if self.backend == "cpu":
            return f"{self.name} ({self.cu_count} threads)"
        return f"{self.name} ({self.arch}, {self.cu_count} CUs)"

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "arch": self.arch, "cu_count": self.cu_count}

    def admits(self, device: str, arch: str, cu_count: int) -> bool:
        """Return whether a device's timings belong to this target. `device` is its name."""
        if (arch, cu_count) != (self.arch, self.cu_count):
            return arch == self.arch == "cpu"
        return not self.models or _model_of(device, arch, cu_count) in self.models

    def with_devices(self, devices: Iterable[str]) -> Self:
        """Return this target, admitting the devices with these names as well."""
        found = (_model_of(device, self.arch, self.cu_count) for device in devices)
        models = tuple(dict.fromkeys((*self.models, *filter(None, found))))
        return replace(self, models=models) if self.models else self

    @property
    def backend(self) -> str | None:
        """The back end that drives this architecture, if there is one."""
        if self.arch == "cpu":
            return "cpu"
        if re.fullmatch(r"gfx[0-9a-f]+", self.arch):
            return "hip"
        return "cuda" if re.fullmatch(r"sm_[0-9]+", self.arch) else None

    @property
    def shared_bytes(self) -> int:
        """The shared memory (LDS) that one workgroup may use."""
        return _SHARED_KIB.get(self.arch, 64) * 1024


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _device_pattern() -> re.Pattern[str]:
    """Match the longest marketing name, with optional separators, as in MI-300X or RX 9070 XT."""
    names = sorted(_DEVICES, key=len, reverse=True)
    spellings = ("[-_ ]?".join(re.findall("[a-z]+|[0-9]+", name)) for name in names)
    return re.compile(f"(?<![a-z0-9])({'|'.join(spellings)})(?![a-z0-9])")


def cu_counts_by_device(arch: str) -> dict[str, int]:
    """Return the CU count of each known device of an architecture, by marketing name."""
    return {name.upper(): cus for name, (found, cus) in _DEVICES.items() if found == arch}


def models_named_in(text: str) -> set[str]:
    """Return the marketing names in `text`: `AMD Instinct MI-300X` gives `MI300X`."""
    return {re.sub("[-_ ]", "", name).upper() for name in _device_pattern().findall(text.lower())}


def model_name(device: str) -> str:
    """Return a device's marketing name if it has a known one, so that its spellings are equal."""
    models = models_named_in(device)
    return models.pop() if len(models) == 1 else device


def devices_named_in(text: str) -> set[tuple[str, int]]:
    """Return the (architecture, CU count) of each device named in `text`, as `Instinct MI300X`."""
    return {_DEVICES[name.lower()] for name in models_named_in(text)}


def is_rdna(arch: str) -> bool:
    """Return whether an architecture pairs its CUs, so that HIP reports half their number."""
    return re.fullmatch(r"gfx1[0-2][0-3][0-9a-f]", arch) is not None


def new_target(name: str, arch: str, cu_count: int) -> Target:
    """Return a target. One that is named after a model or an architecture is for just one model."""
    is_custom = name not in (*_DEVICES, arch, f"{arch}_{cu_count}")
    model = None if is_custom else _model_of(name, arch, cu_count)
    return Target(name, arch, cu_count, (model,) if model else ())


def _model_of(device: str, arch: str, cu_count: int) -> str | None:
    """Return the model in a device's name. An unknown one counts as the first like it."""
    named = [name.lower() for name in models_named_in(device)]  # an MI250 says MI250X/MI250
    fitting = [model for model in named if _DEVICES[model] == (arch, cu_count)]
    return fitting[0] if len(fitting) == 1 else _FIRST_MODELS.get((arch, cu_count))


BUILT_IN_TARGETS: Mapping[str, Target] = {
    target.name: target
    for target in (
        Target("cpu", "cpu", min(usable_cores(), _MAX_CPU_THREADS)),
        Target("gfx942", "gfx942", 304, ("mi300x",)),
        Target("gfx950", "gfx950", 256, ("mi350x",)),
        Target("gfx1201", "gfx1201", 64, ("rx9070xt",)),
        Target("h100", "sm_90", 132, ("h100",)),
    )
}


def identify_target(
    arch: str, cu_count: int, known: Mapping[str, Target] = BUILT_IN_TARGETS
) -> Target:
    """Return the target of a device whose model is not known.

    A device that matches none of `known` is named `<arch>_<CUs>`.
    """
    return target_of_device("", arch, cu_count, known)


def target_of_device(
    name: str, arch: str, cu_count: int, known: Mapping[str, Target] = BUILT_IN_TARGETS
) -> Target:
    """Return the target of a device that its driver calls `name`, such as `NVIDIA H200`."""
    if arch == "cpu":
        return Target("cpu", arch, cu_count)
    model = _model_of(name, arch, cu_count)
    alike = [t for t in known.values() if (t.arch, t.cu_count) == (arch, cu_count)]
    own_name = f"{arch}_{cu_count}"
    if model in LATER_MODELS:  # it shares only the target that an older release gave it
        own_name, alike = model, [t for t in alike if t.name == model] or alike[:1]
    fitting = (target for target in alike if target.admits(name, arch, cu_count))
    return next(fitting, None) or new_target(own_name, arch, cu_count)


def sister_targets(target: Target, candidates: Iterable[Target]) -> list[Target]:
    """Return the other GPUs of the target's line among `candidates`, the most alike first.

    The lines are NVIDIA's GPUs, AMD's Instinct and AMD's Radeon. The architecture counts first,
    and then the number of CUs.
    """

    def distance(other: Target) -> tuple[int, float, str]:
        generations = abs(_arch_number(other) - _arch_number(target))
        return generations, abs(math.log(other.cu_count / target.cu_count)), other.name

    def kind(gpu: Target) -> tuple[str | None, bool]:
        return gpu.backend, is_rdna(gpu.arch)

    if target.backend not in ("hip", "cuda"):
        return []
    sisters = (other for other in candidates if kind(other) == kind(target))
    return sorted((other for other in sisters if other.name != target.name), key=distance)


def _arch_number(target: Target) -> int:
    """Return a number that grows with a vendor's generations."""
    if target.backend == "hip":
        return int(target.arch.removeprefix("gfx"), 16)
    return int(target.arch.removeprefix("sm_"))


def find_target(text: str, known: Mapping[str, Target] = BUILT_IN_TARGETS) -> Target:
    """Return the target that a user names: one of `known`, `<arch>_<CUs>` or a marketing name."""
    name = text.strip().lower()
    if name in known:
        return known[name]
    if match := re.fullmatch(r"(gfx[0-9a-f]+|sm_[0-9]+)_([0-9]{1,6})", name):
        return identify_target(match[1], int(match[2]), known)
    # The whole text must match: h100-lab is either a user's own target or a typing mistake.
    unbranded = re.sub(r"^((amd|nvidia|instinct|radeon|pro|ai)[-_ ])+", "", name)
    if match := _device_pattern().fullmatch(unbranded):
        return target_of_device(match[0], *devices_named_in(match[0]).pop(), known)
    raise TilewrightError(
        f"{unknown_name_error('target', text, known)} Name any other device by its model, as in "
        "MI308X, or as <arch>_<CUs>, as in gfx942_80."
    )


def peak_tflops(arch: str, cu_count: int, dtype: str) -> float | None:
    """Return the device's peak dense rate for inputs of `dtype`, or None if it is not known."""
    if not (key := max(filter(arch.startswith, _PEAK_RATES), key=len, default=None)):
        return None
    ghz, *per_cycle = _PEAK_RATES[key]
    width = element_bytes(dtype) / (2 if dtype.startswith("complex") else 1)
    column = next((i for i, min_width in enumerate(_RATE_WIDTHS) if width >= min_width), -1)
    return per_cycle[column] * cu_count * ghz / 1e3
