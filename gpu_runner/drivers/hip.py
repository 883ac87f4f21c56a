"""The driver for AMD GPUs, through hip-python 6.4 to 10."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from hip import hip

from tilewright.core.errors import TilewrightError
from tilewright.core.targets import is_rdna
from tilewright.gpu_runner.drivers.base import Dim3, DriverError, GpuProperties, unwrap
from tilewright.gpu_runner.kernel import Pending
from tilewright.gpu_runner.kernels.compiler import CodeObject
from tilewright.gpu_runner.vendors.amd import Hipblas, Hipfft
from tilewright.gpu_runner.vendors.base import load_library, loader_message
from tilewright.gpu_runner.vendors.hipblaslt import Hipblaslt

_BUS_ID_BYTES = 64
_HOST_MAPPED, _HOST_COHERENT = 0x2, 0x40000000
# hipEventDisableSystemFence. A default event flushes the caches, which would count in a sample.
_NO_SYSTEM_FENCE = 0x20000000
_WITHOUT_TIMING = 0x2  # hipEventDisableTiming, which keeps the fence


def _properties() -> Any:
    try:
        return unwrap(hip.hipGetDeviceProperties(0))
    except TypeError:  # before version 10 the call fills a structure
        properties = hip.hipDeviceProp_t()
        unwrap(hip.hipGetDeviceProperties(properties, 0))
        return properties


def _c_string(value: str | bytes) -> str:
    return (value.decode() if isinstance(value, bytes) else value).partition("\0")[0]


@contextmanager
def _runtime_initialised() -> Iterator[int]:
    """Yield the number of visible GPUs, and explain any failure to start the runtime."""
    try:
        yield unwrap(hip.hipGetDeviceCount())
    except RuntimeError as error:
        raise TilewrightError(
            f"The HIP runtime (libamdhip64.so) did not load: {loader_message(error)}. Install "
            "ROCm, or set ROCM_PATH to its folder; hip-python 6 and 7 ignore that, and need its "
            "lib folder in LD_LIBRARY_PATH."
        ) from error
    except DriverError as error:
        raise TilewrightError(
            f"The HIP runtime finds no AMD GPU ({error}). Check that rocminfo lists one."
        ) from error


def identities() -> list[str]:
    with _runtime_initialised() as count:
        bus_ids = (unwrap(hip.hipDeviceGetPCIBusId(_BUS_ID_BYTES, i)) for i in range(count))
        return [_c_string(str(bus_id)) for bus_id in bus_ids]


class HipDriver:
    backend = "hip"

    def __init__(self) -> None:
        with _runtime_initialised():
            properties = _properties()
            self._stream = unwrap(hip.hipStreamCreate())
        arch = _c_string(properties.gcnArchName).partition(":")[0]
        # On RDNA the runtime counts workgroup processors, which are pairs of CUs.
        paired = is_rdna(arch) and os.environ.get("GPU_ENABLE_WGP_MODE") not in ("0", "false")
        self._cus_per_processor = 2 if paired else 1
        version = unwrap(hip.hipRuntimeGetVersion())
        runtime = f"{version // 10**7}.{version // 10**5 % 100}.{version % 10**5}"
        self.gpu = GpuProperties(
            name=_c_string(properties.name),
            arch=arch,
            cu_count=properties.multiProcessorCount * self._cus_per_processor,
            memory_bytes=properties.totalGlobalMem,
            shared_bytes=properties.sharedMemPerBlock,
            driver=f"HIP {runtime}",
        )
        self.stream = int(self._stream)
        self.libraries = [load_library(kind, self._stream, runtime) for kind in (Hipblas, Hipfft)]
        self.libraries.append(load_library(Hipblaslt, self._stream, arch))
        self._modules: list[Any] = []

    def free_bytes(self) -> int:
        return int(unwrap(hip.hipMemGetInfo())[0])

    def allocate(self, size: int) -> int:
        return int(unwrap(hip.hipMalloc(size)))

    def free(self, address: int) -> None:
        unwrap(hip.hipFree(address))

    def fill(self, address: int, byte: int, size: int) -> None:
        unwrap(hip.hipMemsetAsync(address, byte, size, self._stream))

    def copy(self, to: int, source: int, size: int) -> None:
        self._copy(to, source, size, hip.hipMemcpyKind.hipMemcpyDeviceToDevice)

    def upload(self, to: int, host: int, size: int) -> None:
        self._copy(to, host, size, hip.hipMemcpyKind.hipMemcpyHostToDevice)

    def download(self, host: int, source: int, size: int) -> None:
        self._copy(host, source, size, hip.hipMemcpyKind.hipMemcpyDeviceToHost)

    def _copy(self, to: int, source: int, size: int, kind: Any) -> None:
        unwrap(hip.hipMemcpyAsync(to, source, size, kind, self._stream))
        self.synchronize()

    def synchronize(self) -> None:
        unwrap(hip.hipStreamSynchronize(self._stream))

    def load(self, code_object: CodeObject) -> Any:
        module = unwrap(hip.hipModuleLoadData(code_object.code))
        self._modules.append((module, code_object))  # the runtime may not read it until a launch
        return unwrap(hip.hipModuleGetFunction(module, code_object.name.encode()))

    def occupancy(self, function: Any, threads: int, shared_bytes: int) -> int:
        query = hip.hipModuleOccupancyMaxActiveBlocksPerMultiprocessor
        # The runtime counts the registers of a whole processor, but the LDS of only one CU.
        by_registers = int(unwrap(query(function, threads, 0))) // self._cus_per_processor
        return max(1, min(by_registers, int(unwrap(query(function, threads, shared_bytes)))))

    def max_workgroups(self, threads: int) -> int:
        return (2**32 - 1) // threads

    def allocate_shared(self, size: int) -> int:
        return int(unwrap(hip.hipHostMalloc(size, _HOST_MAPPED | _HOST_COHERENT)))

    def fence(self) -> Pending[None]:
        self.record(event := unwrap(hip.hipEventCreateWithFlags(_WITHOUT_TIMING)))

        def wait() -> None:
            unwrap(hip.hipEventSynchronize(event))
            unwrap(hip.hipEventDestroy(event))

        return wait

    def bind_launch(
        self, function: Any, groups: int, threads: int, shared_bytes: int, table: Any, early: bool
    ) -> Callable[[], None]:
        launch, grid = hip.hipModuleLaunchKernel, (groups, 1, 1, threads, 1, 1)
        call = function, *grid, shared_bytes, self._stream, ctypes.addressof(table), None
        return lambda: unwrap(launch(*call))

    def launch_grid(
        self, function: Any, grid: Dim3, block: Dim3, shared_bytes: int, arguments: int
    ) -> None:
        launch = hip.hipModuleLaunchKernel
        unwrap(launch(function, *grid, *block, shared_bytes, self._stream, arguments, None))

    def event(self) -> Any:
        return unwrap(hip.hipEventCreateWithFlags(_NO_SYSTEM_FENCE))

    def record(self, event: Any) -> None:
        unwrap(hip.hipEventRecord(event, self._stream))

    def is_complete(self, event: Any) -> bool:
        result = hip.hipEventQuery(event)
        if result[0] == hip.hipError_t.hipErrorNotReady:
            return False
        unwrap(result)
        return True

    def elapsed_us(self, start: Any, stop: Any) -> float:
        unwrap(hip.hipEventSynchronize(stop))
        return 1e3 * float(unwrap(hip.hipEventElapsedTime(start, stop)))
