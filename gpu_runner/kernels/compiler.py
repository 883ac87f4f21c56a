"""Compiles Triton kernels ahead of time, with no device, through a cache on disk."""

import importlib
import json
import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import asdict, astuple, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from gpu_runner.kernels import code_objects
from gpu_runner.kernels.launches import Build, Parameter
from gpu_runner.kernels.sources import cache_folder, source_hash
from gpu_runner.operands.encodings import encoding_on
from gpu_runner.processes import CONTEXT, follow_parent
from workloads.files import digest, replacing
from workloads.progress import Progress
from workloads.targets import usable_cores

_MINIFLOATS = {"fp8": "fp8e4nv", "bf8": "fp8e5", "fp8_fnuz": "fp8e4b8", "bf8_fnuz": "fp8e5b16"}


class BuildError(Exception):
    pass


@dataclass(frozen=True)
class Binary:
    name: str
    threads: int
    shared_bytes: int
    argument_bytes: tuple[int, ...]
    matrix_instructions: tuple[str, ...]
    code: bytes


@cache
def compiler_version() -> str:
    import triton

    return f"triton-{triton.__version__}"


def build_id(spec: Build, arch: str) -> str:
    source = source_hash(f"triton.{spec.module}"), source_hash("compiler")
    return digest(astuple(spec), arch, source, compiler_version())


def _cache_path(spec: Build, arch: str) -> Path:
    return cache_folder() / arch / build_id(spec, arch)


def build(spec: Build, arch: str) -> Binary:
    """The code object for `spec`. A cache entry is one line of JSON, then the code."""
    path = _cache_path(spec, arch)
    if not path.exists():
        facts = asdict(_compile(spec, arch))
        code = facts.pop("code")
        with replacing(path) as scratch:
            scratch.write_bytes(json.dumps(facts).encode() + b"\n" + code)
    line, _, code = path.read_bytes().partition(b"\n")
    facts = {k: tuple(v) if isinstance(v, list) else v for k, v in json.loads(line).items()}
    return Binary(code=code, **facts)


def build_all(specs: Sequence[Build], arch: str) -> None:
    """Fill the cache, on every core. A build that fails is left for `build` to report."""
    missing = [spec for spec in specs if not _cache_path(spec, arch).exists()]
    if not missing:
        return
    pool = ProcessPoolExecutor(min(usable_cores(), len(missing)), CONTEXT, follow_parent)
    try:
        with Progress(f"Compiling for {arch}", len(missing)) as progress:
            for future in as_completed([pool.submit(build, spec, arch) for spec in missing]):
                error = future.exception()
                if error and not isinstance(error, BuildError | BrokenProcessPool):
                    raise error
                progress.advance()
    finally:
        pool.shutdown(cancel_futures=True)


def _compile(spec: Build, arch: str) -> Binary:
    os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")  # Triton 3.10 changes the default
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    on_amd = arch.startswith("gfx")
    if on_amd:
        target = GPUTarget("hip", arch, 64 if arch.startswith("gfx9") else 32)
    else:
        target = GPUTarget("cuda", int(arch.removeprefix("sm_")), 32)
    module = importlib.import_module(f"gpu_runner.kernels.triton.{spec.module}")
    constants = dict(spec.constants)
    signature = {each.name: triton_type(each, arch) for each in spec.parameters}
    signature |= dict.fromkeys(constants, "constexpr")
    source = ASTSource(getattr(module, spec.function), signature, constants, _hints(spec, on_amd))
    # Triton's own cache would keep every intermediate form as well: ten times the code.
    with tempfile.TemporaryDirectory() as scratch, triton.knobs.cache.scope():
        triton.knobs.cache.dir = scratch
        try:
            options = {"num_warps": spec.warps, "num_stages": spec.stages}
            kernel = triton.compile(source, target=target, options=options)
        except OSError:
            raise
        except Exception as error:  # each stage of the compiler raises a type of its own
            raise BuildError((str(error).strip() or repr(error)).splitlines()[-1]) from error
    code = kernel.asm["hsaco" if on_amd else "cubin"]
    assembly = kernel.asm["amdgcn" if on_amd else "ptx"]
    return Binary(
        name=kernel.metadata.name,
        threads=kernel.metadata.num_warps * target.warp_size,
        shared_bytes=kernel.metadata.shared,
        argument_bytes=(
            code_objects.hsaco_argument_bytes(code)
            if on_amd
            else code_objects.ptx_argument_bytes(assembly)
        ),
        matrix_instructions=code_objects.matrix_instructions(assembly),
        code=code,
    )


def triton_type(parameter: Parameter, arch: str) -> str:
    """A build serves every architecture, so only here does fp8 get its encoding."""
    minifloat = _MINIFLOATS.get(encoding_on(arch, parameter.type.removeprefix("*")))
    return f"*{minifloat}" if minifloat else parameter.type


def _hints(spec: Build, on_amd: bool) -> dict[tuple[int], list[list[Any]]]:
    return {
        (position,): [["tt.divisibility", 16]] * parameter.aligned
        + [["tt.pointer_range", 32]] * (parameter.small and on_amd)
        for position, parameter in enumerate(spec.parameters)
    }
