"""Makes a program's provider from the text of its settings."""

from types import SimpleNamespace

from tilewright.core.instances import Config, Instance
from tilewright.core.ops import parse_problem
from tilewright.gpu_runner.family_registry import FamilyRegistry
from tilewright.gpu_runner.settings_file import SettingsFile

PLAIN = {
    "op": '"gemm"',
    "backends": '["cpu"]',
    "dtypes": '["fp16"]',
    "layouts": '["rcr"]',
    "program": '"./bench"',
    "arguments": '["{m}", "{x}"]',
    "output": '"json"',
    "axes": "{ x = [1, 2, 3, 4, 5] }",
}
CK_TILE_KERNEL = {
    "tile_m": 128, "tile_n": 128, "tile_k": 32, "warp_m": 1, "warp_n": 4, "warp_k": 1,
    "warp_tile_m": 16, "warp_tile_n": 16, "warp_tile_k": 16,
    "pipeline": "compv3", "epilogue": "cshuffle", "scheduler": "intrawave",
    "pad_m": False, "pad_n": False, "pad_k": False, "persistent": True,
}  # fmt: skip
_BACKEND = SimpleNamespace(
    device=SimpleNamespace(name="AMD Instinct MI300X", arch="gfx942", cu_count=304)
)


def program(folder, base=PLAIN, **settings):
    lines = [f"{key} = {value}" for key, value in {**base, **settings}.items() if value]
    path = folder / "tilewright.toml"
    path.write_text("\n".join(["[families.mine]", 'kind = "program"', *lines]))
    return FamilyRegistry(SettingsFile.read(path)).providers["mine"]


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def instance(problem="gemm:fp16:rcr:128x256x512", **axes):
    return Instance(parse_problem(problem), "mine", Config.of(axes))


def outcomes(provider, instances):
    return [
        update.outcome for update in provider.time_problem(_BACKEND, instances) if update.outcome
    ]
