"""Compiles Triton kernels ahead of time, with no device, and caches the code on disk."""

import importlib
import json
import os
import re
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from tilewright.core.files import atomic_write, stable_hash
from tilewright.core.log import Progress
from tilewright.core.targets import usable_cores
from tilewright.gpu_runner.kernel import CannotRun
from tilewright.gpu_runner.kernels.launches import BuildSpec, KernelParameter
from tilewright.gpu_runner.kernels.sources import cache_folder, source_hash
from tilewright.gpu_runner.kernels.triton_stages import Compiled, StageRunner, compile_whole
from tilewright.gpu_runner.operands.encodings import encoding_on
from tilewright.gpu_runner.processes.compile_pool import CompilePool, J
from tilewright.gpu_runner.timeouts import Timeouts

_TRITON_TYPES = {
    "fp8": "fp8e4nv", "bf8": "fp8e5", "fp8_fnuz": "fp8e4b8", "bf8_fnuz": "fp8e5b16",
    "int8": "i8", "int32": "i32",
}  # fmt: skip
_USUAL_WARP_ELEMENTS = 1000
_STAGES = StageRunner()


class BuildError(CannotRun):
    """The compiler rejected the source."""


@dataclass(frozen=True)
class CodeObject:
    """A compiled kernel, an hsaco or a cubin, with what is needed to launch it."""

    name: str
    threads: int
    shared_bytes: int
    argument_bytes: tuple[int, ...]
    matrix_instructions: tuple[str, ...]
    code: bytes
    tensor_maps: Sequence[Sequence[int]] = ()  # each descriptor's swizzle and box shape


@cache
def compiler_version() -> str:
    import triton

    return f"triton-{triton.__version__}"


@cache
def build_id(spec: BuildSpec, arch: str) -> str:
    """Return a build's cache key, which covers everything that its code depends on."""
    source = source_hash(f"triton.{spec.module}"), source_hash("compiler")
    types = [triton_type(parameter, arch) for parameter in spec.parameters]
    return stable_hash(vars(spec), types, arch, source, compiler_version())


def _cache_path(key: str, arch: str) -> Path:
    return cache_folder().joinpath(arch, key)


def is_cached(key: str, arch: str) -> bool:
    return _cache_path(key, arch).exists()


def cached_code_object(key: str, arch: str, make: Callable[[], CodeObject]) -> CodeObject:
    """Return the code object cached under `key`, calling `make` if there is none.

    A cache entry is one line of JSON followed by the code.
    """
    path = _cache_path(key, arch)
    if not path.exists():
        metadata = asdict(make())
        code = metadata.pop("code")
        with atomic_write(path) as scratch:
            scratch.write_bytes(json.dumps(metadata).encode() + b"\n" + code)
    line, _, code = path.read_bytes().partition(b"\n")
    metadata = {k: tuple(v) if isinstance(v, list) else v for k, v in json.loads(line).items()}
    return CodeObject(code=code, **metadata)


def build_kernel(spec: BuildSpec, arch: str) -> CodeObject:
    return cached_code_object(build_id(spec, arch), arch, lambda: _compile(spec, arch))


@dataclass(frozen=True)
class Compilation:
    """A job for the compile pool: one build for one architecture."""

    spec: BuildSpec
    arch: str

    @property
    def sibling_key(self) -> "Compilation":
        """The build without `num_stages`, since the compiler reuses work across its values."""
        options = tuple(option for option in self.spec.options if option[0] != "num_stages")
        return replace(self, spec=replace(self.spec, options=options))

    @property
    def cost(self) -> float:
        """A high estimate of its time over a usual build's, from the tiles that a warp unrolls."""
        values = dict[str, Any](self.spec.constants + self.spec.options)
        m, n, k = (values.get(f"TILE_{side}", 0) for side in "MNK")
        elements: float = (m * n + (m + n) * k) / values.get("num_warps", 4)
        return max(1, elements / _USUAL_WARP_ELEMENTS) * (3 if values.get("WIDE") else 1)

    def is_built(self) -> bool:
        return is_cached(build_id(self.spec, self.arch), self.arch)

    def run(self) -> None:
        build_kernel(self.spec, self.arch)


def build_all(jobs: Iterable[J], arch: str) -> dict[J, str]:
    """Run the jobs that are not cached, on every core. Return the reason for each failure."""
    missing = [job for job in jobs if not job.is_built()]
    if not missing:
        return {}
    failures = {}
    with (
        CompilePool(usable_cores(), Timeouts.build_timeout_s) as builders,
        Progress(f"Compiling for {arch}", len(missing)) as progress,
    ):
        for job, failure in builders.run_all(missing):
            if failure:
                failures[job] = failure.reason
            progress.advance()
    return failures


def _compile(spec: BuildSpec, arch: str) -> CodeObject:
    # Outside its debug mode, Triton writes a check of each integer operation only to delete it.
    options = {**dict(spec.options), "sanitize_overflow": False}
    return compile_triton(*specialisation(spec, arch), options, arch, _STAGES.compile)


def specialisation(
    spec: BuildSpec, arch: str
) -> tuple[Any, dict[str, str], dict[str, Any], dict[tuple[int], list[list[Any]]]]:
    """Return a build's function, signature, constants and hints, as Triton takes them."""
    module = importlib.import_module(f"tilewright.gpu_runner.kernels.triton.{spec.module}")
    constants = dict(spec.constants)
    signature = {parameter.name: triton_type(parameter, arch) for parameter in spec.parameters}
    signature |= dict.fromkeys(constants, "constexpr")
    function = getattr(module, spec.function)
    hints = _argument_hints(spec, function.arg_names, arch.startswith("gfx"))
    return function, signature, constants, hints


def compile_triton(
    function: Any,
    signature: Mapping[str, str],
    constants: Mapping[str, Any],
    hints: Mapping[tuple[int], list[list[Any]]],
    options: Mapping[str, Any],
    arch: str,
    compile_source: Callable[[Any, Any, dict[str, Any]], Compiled] = compile_whole,
) -> CodeObject:
    os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")  # Triton 3.10 changes the default
    from triton.compiler import ASTSource

    target = triton_target(arch)
    source = ASTSource(function, dict(signature), dict(constants), dict(hints))
    try:
        compiled = compile_source(source, target, dict(options))
    except (OSError, MemoryError):
        raise
    except Exception as error:  # each compiler stage raises a different type
        raise BuildError((str(error).strip() or repr(error)).splitlines()[-1]) from error
    if compiled.metadata.get("global_scratch_size"):
        raise BuildError("it needs global scratch memory, as descriptors made on the device do")
    return code_object_of(compiled, arch)


def code_object_of(compiled: Compiled, arch: str) -> CodeObject:
    assembly, code, metadata = compiled
    on_amd = arch.startswith("gfx")
    return CodeObject(
        name=metadata["name"],
        threads=metadata["num_warps"] * triton_target(arch).warp_size,
        shared_bytes=metadata["shared"],
        argument_bytes=(hsaco_argument_bytes(code) if on_amd else ptx_argument_bytes(assembly)),
        matrix_instructions=matrix_instructions(assembly),
        code=code,
        tensor_maps=[
            (descriptor["swizzle"], *descriptor["block_size"])
            for descriptor in metadata.get("tensordesc_meta") or ()
        ],
    )


def triton_target(arch: str) -> Any:
    from triton.backends.compiler import GPUTarget

    if arch.startswith("gfx"):
        return GPUTarget("hip", arch, 64 if arch.startswith("gfx9") else 32)
    return GPUTarget("cuda", int(arch.removeprefix("sm_")), 32)


def triton_type(parameter: KernelParameter, arch: str) -> str:
    """Return a parameter's Triton type. An fp8 type gets the architecture's encoding here."""
    element = _TRITON_TYPES.get(encoding_on(arch, parameter.type.removeprefix("*")))
    return f"*{element}" if element else parameter.type


def _argument_hints(
    spec: BuildSpec, names: Sequence[str], on_amd: bool
) -> dict[tuple[int], list[list[Any]]]:
    return {
        (names.index(parameter.name),): [["tt.divisibility", 16]] * parameter.aligned
        + [["tt.pointer_range", 32]] * (parameter.small and on_amd)
        for parameter in spec.parameters
    }


def hsaco_metadata(code: bytes, name: str | None = None) -> dict[str, Any]:
    """Return a kernel's metadata in an AMD code object: the named kernel's, or the first's."""
    import msgpack

    owner = code.index(b"AMDGPU\0\0")
    (size,) = struct.unpack_from("<I", code, owner - 8)
    kernels: list[dict[str, Any]] = msgpack.unpackb(code[owner + 8 :][:size])["amdhsa.kernels"]
    return next(kernel for kernel in kernels if name in (None, kernel[".name"]))


def hsaco_argument_bytes(code: bytes, name: str | None = None) -> tuple[int, ...]:
    """Return the size of each argument that the caller passes. The runtime fills hidden ones."""
    arguments = hsaco_metadata(code, name).get(".args", [])
    return tuple(
        argument[".size"]
        for argument in arguments
        if not argument[".value_kind"].startswith("hidden")
    )


def ptx_argument_bytes(ptx: str) -> tuple[int, ...]:
    signature = ptx.partition(".entry")[2].partition(")")[0]
    found = re.findall(r"\.param (?:\.align \d+ )?\.[a-z](\d+) [^,\[]*(?:\[(\d+)\])?", signature)
    return tuple(int(bits) // 8 * int(count or 1) for bits, count in found)


def matrix_instructions(assembly: str) -> tuple[str, ...]:
    """Return the matrix instructions that occur in AMD assembly or PTX."""
    pattern = r"\b(v_mfma_\w+|v_wmma_\w+|wgmma\.mma_async|mma\.sync|tcgen05\.mma)\b"
    return tuple(sorted(set(re.findall(pattern, assembly))))
