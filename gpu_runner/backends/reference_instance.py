"""The instance that a back end times again and again, to watch its device."""

import socket
from functools import cache
from typing import NamedTuple

from tilewright.core.files import digest
from tilewright.core.instances import Config, Instance
from tilewright.core.ops.gemm import Gemm
from tilewright.gpu_runner.backends.base import Backend
from tilewright.gpu_runner.kernel import Kernel
from tilewright.gpu_runner.kernels.sources import cache_folder
from tilewright.gpu_runner.watch import Watch


class ReferenceInstance(NamedTuple):
    instance: Instance
    launches: int  # in a reading
    tolerance: float


# It needs both the matrix units and the memory. A reading outlasts the 2 ms or so that a GPU
# gives one process before it turns to another.
ON_GPU = ReferenceInstance(
    Instance(
        Gemm(2048, 4096, 4096),
        "triton_splitk",
        Config.of(
            {"tile_m": 128, "tile_n": 128, "tile_k": 64, "stages": 2, "warps": 8, "split_k": 1}
        ),
    ),
    launches=24,
    tolerance=1.1,
)
ON_CPU = ReferenceInstance(
    Instance(
        Gemm(256, 256, 256, "fp32"),
        "cpu_splitk",
        Config.of({"tile_m": 64, "tile_n": 64, "tile_k": 64, "split_k": 1}),
    ),
    launches=4,
    tolerance=1.5,
)


def watch_over(backend: Backend, reference: ReferenceInstance) -> Watch:
    instance, device = reference.instance, backend.device

    tensors = backend.reference(instance.problem).tensors

    @cache
    def kernel() -> Kernel:
        return backend.prepare(instance)

    def read() -> float:
        # Asked for each time, since a large problem frees all memory before it starts.
        addresses = {tensor.name: backend.memory.apart(tensor) for tensor in tensors}
        addresses["workspace"] = backend.memory.buffer("workspace", 0)
        return backend.time(kernel(), lambda: [addresses] * reference.launches)

    software = device.driver, device.versions[instance.family]
    name = digest(socket.gethostname(), device.name, device.cu_count, software, instance.key)
    return Watch(read, reference.tolerance, cache_folder() / "reference" / f"{name}.json")
