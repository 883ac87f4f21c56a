"""hiprtc and NVRTC, through ctypes. Their calls differ only in name, and neither needs a device."""

import ctypes
import os
import re
from collections.abc import Collection, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.gpu_runner.kernels import compiler
from tilewright.gpu_runner.kernels.compiler import BuildError, CodeObject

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
# Files written for hipcc or nvcc include these, which here are built in or would be the host's.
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
        from rocm.bindings.util.paths import get_library_path  # it knows ROCm's wheels too
    except ImportError:
        path = Path(os.environ.get("ROCM_PATH") or "/opt/rocm") / "lib" / "libhiprtc.so"
        return str(path if path.exists() else path.name)
    return os.fsdecode(get_library_path("hiprtc"))


def _c_strings(texts: Collection[str]) -> object:
    return (c_char_p * len(texts))(*map(os.fsencode, texts))


class RuntimeCompiler:
    def __init__(self, backend: str) -> None:
        self._on_amd = backend == "hip"
        self._prefix = "hiprtc" if self._on_amd else "nvrtc"
        self._library = ctypes.CDLL(_library_name(backend))
        file = self._file()
        self._headers = file.parent.parent / "include"
        major, minor = c_int(), c_int()
        self._call("Version", byref(major), byref(minor))
        # hiprtc gives the same number in every release of ROCm, whose own is in the file's name.
        release = file.name.partition(".so.")[2] if self._on_amd else ""
        self.version = f"{self._prefix}-{release or f'{major.value}.{minor.value}'}"

    def compile(
        self, path: Path, text: bytes, kernel: str, flags: Sequence[str], arch: str
    ) -> CodeObject:
        """`kernel` is written as in C++, so it need not be `extern "C"` and may be a template."""
        # As Triton does, allow what only this very architecture has, such as wgmma.
        exact = "a" * (not self._on_amd and int(arch.removeprefix("sm_")) >= 90)
        options = [f"--gpu-architecture={arch}{exact}", f"-I{path.parent}", *flags]
        options += [f"-I{self._headers}"] * self._headers.is_dir() + ["-O3"] * self._on_amd
        program, name = c_void_p(), c_char_p()
        headers = len(_STUB_HEADERS), _c_strings(_STUB_HEADERS.values()), _c_strings(_STUB_HEADERS)
        self._call("CreateProgram", byref(program), text, os.fsencode(path.name), *headers)
        try:
            self._call("AddNameExpression", program, kernel.encode())
            try:
                self._call("CompileProgram", program, len(options), _c_strings(options))
            except BuildError as error:
                raise BuildError(self._first_error(program, path) or str(error)) from None
            self._call("GetLoweredName", program, kernel.encode(), byref(name))
            return self._binary(program, (name.value or b"").decode())
        finally:
            self._call("DestroyProgram", byref(program))

    def _binary(self, program: c_void_p, name: str) -> CodeObject:
        """Its threads and shared memory are for each launch to say."""
        if self._on_amd:
            code = self._output("Code", program)
            return CodeObject(name, 0, 0, compiler.hsaco_argument_bytes(code, name), (), code)
        ptx = self._output("PTX", program).decode(errors="replace")
        widths = compiler.ptx_argument_bytes(ptx[ptx.index(f".entry {name}(") :])
        instructions = compiler.matrix_instructions(ptx)
        return CodeObject(name, 0, 0, widths, instructions, self._output("CUBIN", program))

    def _first_error(self, program: c_void_p, path: Path) -> str:
        lines = self._output("ProgramLog", program).rstrip(b"\0").decode(errors="replace")
        found = re.search(r"(?m)^.*\b(error|fatal)\b.*$", lines)
        # hiprtc compiles a copy, in a folder that is gone by now.
        return re.sub(
            rf"^\S*{re.escape(path.name)}", path.name, found[0] if found else lines.strip()
        )

    def _output(self, what: str, program: c_void_p) -> bytes:
        size = c_size_t()
        self._call(f"Get{what}Size", program, byref(size))
        buffer = ctypes.create_string_buffer(size.value + 1)
        if size.value:
            self._call(f"Get{what}", program, buffer)
        return buffer.raw[:-1]

    def _call(self, name: str, *arguments: object) -> None:
        if status := self._library[self._prefix + name](*arguments):
            raise BuildError(f"{self._prefix}{name} failed with status {status}")

    def _file(self) -> Path:
        """The file that the loader found."""
        facts = (c_char_p * 4)()  # a Dl_info, which opens with the file's name
        ctypes.CDLL(None).dladdr(self._library[f"{self._prefix}Version"], facts)
        return Path(os.fsdecode(facts[0] or b"")).resolve()
