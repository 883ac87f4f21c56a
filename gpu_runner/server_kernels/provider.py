"""Makes a family of a server's fused-MoE or block-fp8 linear kernel."""

from collections.abc import Callable, Hashable
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Self

from tilewright.core import servers
from tilewright.core.errors import unknown_name_error
from tilewright.core.families import Family
from tilewright.core.instances import Config
from tilewright.core.ops.base import Problem
from tilewright.core.ops.gemm import Gemm
from tilewright.core.serving_layers import MOE_DIMS, MOE_OP, Experts, Layer, split_problem
from tilewright.core.targets import BUILT_IN_TARGETS, Target, target_of_device
from tilewright.gpu_runner.autotuned.function import FunctionLoader, TorchFunction
from tilewright.gpu_runner.autotuned.provider import TorchProvider
from tilewright.gpu_runner.server_kernels.installation import Installation
from tilewright.gpu_runner.server_kernels.search_space import list_configs
from tilewright.gpu_runner.settings_file import FamilySettings

OPS = (MOE_OP, Gemm.op)

_TOLERANCE = 0.02  # the output is rounded to 16 bits, and Hopper sums fp8 products in about 14


class ServerProvider(TorchProvider):
    """One kernel of one server. Its baselines are the server's default and today's file."""

    def __init__(
        self, name: str, server: str, op: str, path: Path | None, device_name: str | None = None
    ) -> None:
        self.name, self.server, self.op = name, server, op
        self._path, self._device_name = path, device_name
        self.reported_name: str | None = None  # of the GPU, where a child process has given it
        self._chosen: Callable[..., Config] = cache(lambda *a: self.installation.chosen_config(*a))

    @classmethod
    def of_settings(cls, settings: FamilySettings) -> Self:
        settings.allow_only("op", "path", "device_name")
        server = settings.get("kind", str)
        if servers.server_of(settings.name) != server:
            raise settings.error(f"Put {server} in the family's name, by which its export finds it")
        if (op := settings.get("op", str, MOE_OP)) not in OPS:
            raise settings.error(unknown_name_error("op", op, OPS), "op")
        path = settings.path("path") if "path" in settings.table else None
        provider = cls(settings.name, server, op, path, settings.get("device_name", str, ""))
        provider.settings = settings
        return provider

    @cached_property
    def installation(self) -> Installation:
        return Installation.find(self.server, self._path)

    @cached_property
    def fingerprint(self) -> str:
        return self.installation.fingerprint(self.op)

    @cached_property
    def family(self) -> Family:
        return Family(
            self.name,
            self.op,
            self.backends,
            axes=(),
            supports_variant=servers.reads_a_file,
            supports_problem=_is_supported,
            user_defined=True,
            dims=MOE_DIMS if self.op == MOE_OP else (),
            list_configs=partial(list_configs, self.server),
            baselines=self._baselines,
            flops=partial(_cost, "flops"),
            bytes_moved=partial(_cost, "bytes_moved"),
        )

    def loader(self, problem: Problem) -> FunctionLoader:
        return partial(_function, self.installation)

    def specialisation(self, problem: Problem) -> Hashable:
        """Return what the builds depend on. If this misses something, a launch compiles it."""
        layer, tokens = split_problem(problem)
        if not isinstance(layer, Experts):
            return layer, tokens == 1, tokens % 16 == 0  # Triton builds apart for these values
        slots = tokens * layer.top_k
        if self.server == servers.VLLM:  # it does not sort few slots
            return layer, slots % 16, slots < layer.experts, 4 * slots <= layer.experts
        return layer, slots % 16, slots <= layer.experts, tokens <= 512, slots <= 512

    def device_name(self, target: Target) -> str:
        """Return the name in the files' names: the given one, this host's, or the usual one."""
        if self._device_name:
            return self._device_name
        reported = self.reported_name
        if not reported and (gpu := _local_gpu()) and gpu[0].name == target.name:
            reported = gpu[1]
        return servers.device_name(self.server, target, reported) or ""

    def default(self, layer: Layer, tokens: int, target: Target) -> Config:
        return self._chosen(layer, tokens, target, None, None)

    def today(self, layer: Layer, tokens: int, target: Target, file: Path | None = None) -> Config:
        """Return what the server would launch with the file that it finds, or with `file`."""
        return self._chosen(layer, tokens, target, self.device_name(target), file)

    def _baselines(self, problem: Problem, target: Target) -> list[Config]:
        layer, tokens = split_problem(problem)
        configs = [
            *servers.baseline_defaults(partial(self.default, layer, target=target), tokens),
            self.today(layer, tokens, target),
            # An export compares with this one, which differs only in a release that changed it.
            servers.default_config(self.server, layer, tokens, target),
        ]
        return list(dict.fromkeys(configs))


def _is_supported(problem: Problem, _: Target) -> bool:
    if isinstance(problem, Gemm):
        return problem.batch == 1
    layer = Experts.of(problem)
    return layer.shared < layer.top_k <= (layer.experts - layer.shared) * layer.ep + layer.shared


def _cost(name: str, problem: Problem) -> float:
    layer, tokens = split_problem(problem)
    return float(
        getattr(layer, name)(tokens) if isinstance(layer, Experts) else getattr(problem, name)
    )


@cache
def _local_gpu() -> tuple[Target, str] | None:
    """Return the target and the name of torch's current GPU, if it has one."""
    import torch

    from tilewright.gpu_runner.torch_timing import device_info

    if not torch.cuda.is_available():
        return None
    device = device_info()
    return target_of_device(device.name, device.arch, device.cu_count), device.name


@cache
def _function(installation: Installation) -> TorchFunction:
    """Return the server's kernels as a function to time. This runs in a child process."""
    gpu = _local_gpu()
    driver = installation.driver(gpu[0] if gpu else BUILT_IN_TARGETS["h100"])
    device = "cuda" if gpu else "cpu"
    return TorchFunction(
        inputs=lambda problem: [driver.operands(*split_problem(problem), device)],
        launch=lambda config, operands: driver.launch(servers.to_entry(config), operands),
        reference=driver.expected,
        tolerance=_TOLERANCE,
    )
