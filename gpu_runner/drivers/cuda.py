"""The driver for NVIDIA GPUs, through cuda-bindings."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cuda.bindings import driver as cu

from tilewright.core.errors import TilewrightError
from tilewright.gpu_runner.drivers import libcuda
from tilewright.gpu_runner.drivers.base import Dim3, DriverError, GpuProperties, unwrap
from tilewright.gpu_runner.kernel import Pending
from tilewright.gpu_runner.kernels.compiler import CodeObject
from tilewright.gpu_runner.vendors.base import load_library, loader_message
from tilewright.gpu_runner.vendors.cublaslt import Cublaslt
from tilewright.gpu_runner.vendors.nvidia import Cublas, Cufft

_WITHOUT_TIMING = 0x2  # CU_EVENT_DISABLE_TIMING


@contextmanager
def _driver_initialised() -> Iterator[None]:
    try:
        unwrap(cu.cuInit(0))
        yield
    except RuntimeError as error:
        raise TilewrightError(
            f"The NVIDIA driver (libcuda.so.1) did not load: {loader_message(error)}. "
            "Install it, or use another host."
        ) from error
    except DriverError as error:
        raise TilewrightError(
            f"The NVIDIA driver finds no GPU ({error}). Check that nvidia-smi lists one."
        ) from error


def identities() -> list[str]:
    with _driver_initialised():
        devices = (unwrap(cu.cuDeviceGet(i)) for i in range(unwrap(cu.cuDeviceGetCount())))
        return [bytes(unwrap(cu.cuDeviceGetUuid(device)).bytes).hex() for device in devices]


class CudaDriver:
    backend = "cuda"

    def __init__(self) -> None:
        with _driver_initialised():
            device = unwrap(cu.cuDeviceGet(0))
            unwrap(cu.cuCtxSetCurrent(unwrap(cu.cuDevicePrimaryCtxRetain(device))))

        def attribute(name: str) -> int:
            key = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(unwrap(cu.cuDeviceGetAttribute(key, device)))

        major, minor = (attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        version = unwrap(cu.cuDriverGetVersion())
        self.gpu = GpuProperties(
            name=unwrap(cu.cuDeviceGetName(256, device)).partition(b"\0")[0].decode(),
            arch=f"sm_{major}{minor}",
            cu_count=attribute("MULTIPROCESSOR_COUNT"),
            memory_bytes=int(unwrap(cu.cuDeviceTotalMem(device))),
            shared_bytes=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            driver=f"CUDA {version // 1000}.{version // 10 % 100}",
        )
        self._stream = unwrap(cu.cuStreamCreate(0))
        self.stream = int(self._stream)
        self.libraries = [load_library(library, self.stream) for library in (Cublas, Cufft)]
        self.libraries.append(load_library(Cublaslt, self.stream, self.gpu.arch))

    def free_bytes(self) -> int:
        return int(unwrap(cu.cuMemGetInfo())[0])

    def allocate(self, size: int) -> int:
        return int(unwrap(cu.cuMemAlloc(size)))

    def free(self, address: int) -> None:
        unwrap(cu.cuMemFree(address))

    def fill(self, address: int, byte: int, size: int) -> None:
        unwrap(cu.cuMemsetD8Async(address, byte, size, self._stream))

    def copy(self, to: int, source: int, size: int) -> None:
        unwrap(cu.cuMemcpyDtoDAsync(to, source, size, self._stream))

    def upload(self, to: int, host: int, size: int) -> None:
        unwrap(cu.cuMemcpyHtoDAsync(to, host, size, self._stream))
        self.synchronize()

    def download(self, host: int, source: int, size: int) -> None:
        unwrap(cu.cuMemcpyDtoHAsync(host, source, size, self._stream))
        self.synchronize()

    def synchronize(self) -> None:
        unwrap(cu.cuStreamSynchronize(self._stream))

    def load(self, code_object: CodeObject) -> Any:
        module = unwrap(cu.cuModuleLoadData(code_object.code))
        function = unwrap(cu.cuModuleGetFunction(module, code_object.name.encode()))
        # Dynamic shared memory is limited to 48 KB unless the limit is raised.
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        unwrap(cu.cuFuncSetAttribute(function, limit, code_object.shared_bytes))
        return function

    def occupancy(self, function: Any, threads: int, shared_bytes: int) -> int:
        query = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor
        return int(unwrap(query(function, threads, shared_bytes)))

    def max_workgroups(self, threads: int) -> int:
        return 2**31 - 1

    def allocate_shared(self, size: int) -> int:
        return int(unwrap(cu.cuMemHostAlloc(size, cu.CU_MEMHOSTALLOC_DEVICEMAP)))

    def fence(self) -> Pending[None]:
        self.record(event := unwrap(cu.cuEventCreate(_WITHOUT_TIMING)))

        def wait() -> None:
            unwrap(cu.cuEventSynchronize(event))
            unwrap(cu.cuEventDestroy(event))

        return wait

    def bind_launch(
        self, function: Any, groups: int, threads: int, shared_bytes: int, table: Any, early: bool
    ) -> Callable[[], None]:
        shape = groups, threads, shared_bytes
        return libcuda.bind_launch(int(function), *shape, self.stream, table, early)

    def launch_grid(
        self, function: Any, grid: Dim3, block: Dim3, shared_bytes: int, arguments: int
    ) -> None:
        unwrap(cu.cuLaunchKernel(function, *grid, *block, shared_bytes, self._stream, arguments, 0))

    def event(self) -> Any:
        return unwrap(cu.cuEventCreate(0))

    def record(self, event: Any) -> None:
        unwrap(cu.cuEventRecord(event, self._stream))

    def is_complete(self, event: Any) -> bool:
        result = cu.cuEventQuery(event)
        if result[0] == cu.CUresult.CUDA_ERROR_NOT_READY:
            return False
        unwrap(result)
        return True

    def elapsed_us(self, start: Any, stop: Any) -> float:
        unwrap(cu.cuEventSynchronize(stop))
        return 1e3 * float(unwrap(cu.cuEventElapsedTime(start, stop)))
