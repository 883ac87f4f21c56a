"""Compiles HIP and CUDA C++ with hiprtc or NVRTC, through ctypes. Neither needs a device."""

import ctypes
import math
import os
import re
from collections.abc import Collection, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.gpu_runner.kernels import compiler

_INSTALL_HINTS = {
    "hip": "hiprtc (libhiprtc.so) was not found. Install ROCm, or set ROCM_PATH.",
    "cuda": "NVRTC was not found. Install Tilewright's cuda extra: pip install '.[cuda]'.",
}

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_STDINT = "#pragma once\n" + "".join(
    f"typedef {sign} {kind} {name}; namespace std {{ using ::{name}; }}\n"
    for bits, kind in _INTEGERS.items()
    for sign, name in (("signed", f"int{bits}_t"), ("unsigned", f"uint{bits}_t"))
)
# Sources for hipcc or nvcc include these headers, which are built in here or are host-only.
_STUB_HEADERS = {
    **dict.fromkeys(("hip/hip_runtime.h", "hip/hip_fp16.h", "cuda_runtime.h"), "\n"),
    **dict.fromkeys(("cstdint", "stdint.h"), _STDINT),
}


@cache
def open_compiler(backend: str) -> "RuntimeCompiler":
    try:
        return RuntimeCompiler(backend)
    except (ImportError, OSError, RuntimeError) as error:
        raise TilewrightError(_INSTALL_HINTS[backend]) from error


def _library_name(backend: str) -> str:
    if backend == "cuda":
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return str(load_nvidia_dynamic_lib("nvrtc").abs_path)
    try:
        from rocm.bindings.util.paths import get_library_path  # also finds ROCm's wheels
    except ImportError:
        path = Path(os.environ.get("ROCM_PATH") or "/opt/rocm") / "lib" / "libhiprtc.so"
        return str(path if path.exists() else path.name)
    return os.fsdecode(get_library_path("hiprtc"))


def _c_strings(texts: Collection[str]) -> object:
    return (c_char_p * len(texts))(*map(os.fsencode, texts))


class RuntimeCompiler:
    """hiprtc or NVRTC. One class serves both, since their calls differ only in their prefix."""

    def __init__(self, backend: str) -> None:
        self._on_amd = backend == "hip"
        self._prefix = "hiprtc" if self._on_amd else "nvrtc"
        self._library = ctypes.CDLL(_library_name(backend))
        file = self._library_path()
        self._headers = file.parent.parent / "include"
        major, minor = c_int(), c_int()
        self._call("Version", byref(major), byref(minor))
        # hiprtc reports the same version in every ROCm release, so take it from the file's name.
        release = file.name.partition(".so.")[2] if self._on_amd else ""
        self.version = f"{self._prefix}-{release or f'{major.value}.{minor.value}'}"

    def compile(
        self, path: Path, text: bytes, kernel: str, flags: Sequence[str], arch: str
    ) -> compiler.CodeObject:
        """Compile `kernel`, a C++ name: it need not be `extern "C"` and may be a template."""
        # As Triton does, enable architecture-specific instructions such as wgmma.
        suffix = "a" * (not self._on_amd and int(arch.removeprefix("sm_")) >= 90)
        options = [f"--gpu-architecture={arch}{suffix}", f"-I{path.parent}", *flags]
        options += [f"-I{self._headers}"] * self._headers.is_dir() + ["-O3"] * self._on_amd
        program, name = c_void_p(), c_char_p()
        headers = len(_STUB_HEADERS), _c_strings(_STUB_HEADERS.values()), _c_strings(_STUB_HEADERS)
        self._call("CreateProgram", byref(program), text, os.fsencode(path.name), *headers)
        try:
            self._call("AddNameExpression", program, kernel.encode())
            try:
                self._call("CompileProgram", program, len(options), _c_strings(options))
            except compiler.BuildError as error:
                raise compiler.BuildError(self._first_error(program, path) or str(error)) from None
            self._call("GetLoweredName", program, kernel.encode(), byref(name))
            return self._code_object(program, (name.value or b"").decode())
        finally:
            self._call("DestroyProgram", byref(program))

    def _code_object(self, program: c_void_p, name: str) -> compiler.CodeObject:
        """Return the compiled code. Its `threads` is the most that a block may have, or 0."""
        if self._on_amd:
            code = self._output("Code", program)
            max_threads = compiler.hsaco_metadata(code, name).get(".max_flat_workgroup_size", 0)
            widths = compiler.hsaco_argument_bytes(code, name)
            return compiler.CodeObject(name, max_threads, 0, widths, (), code)
        ptx = self._output("PTX", program).decode(errors="replace")
        heading = ptx[ptx.index(f".entry {name}(") :].partition("{")[0]
        bounds = re.search(r"\.maxntid ([\d, ]+)", heading)
        max_threads = math.prod(map(int, bounds[1].split(","))) if bounds else 0
        widths, code = compiler.ptx_argument_bytes(heading), self._output("CUBIN", program)
        instructions = compiler.matrix_instructions(ptx)
        return compiler.CodeObject(name, max_threads, 0, widths, instructions, code)

    def _first_error(self, program: c_void_p, path: Path) -> str:
        lines = self._output("ProgramLog", program).rstrip(b"\0").decode(errors="replace")
        match = re.search(r"(?m)^.*\b(error|fatal)\b.*$", lines)
        # hiprtc compiles a copy, in a folder that is gone by now.
        return re.sub(
            rf"^\S*{re.escape(path.name)}", path.name, match[0] if match else lines.strip()
        )

    def _output(self, kind: str, program: c_void_p) -> bytes:
        size = c_size_t()
        self._call(f"Get{kind}Size", program, byref(size))
        buffer = ctypes.create_string_buffer(size.value + 1)
        if size.value:
            self._call(f"Get{kind}", program, buffer)
        return buffer.raw[:-1]

    def _call(self, name: str, *arguments: object) -> None:
        if status := self._library[self._prefix + name](*arguments):
            raise compiler.BuildError(f"{self._prefix}{name} failed with status {status}")

    def _library_path(self) -> Path:
        """Return the path from which the dynamic loader took the library."""
        info = (c_char_p * 4)()  # a Dl_info, whose first field is the file's name
        ctypes.CDLL(None).dladdr(self._library[f"{self._prefix}Version"], info)
        return Path(os.fsdecode(info[0] or b"")).resolve()
