"""Builds a user's C++ kernel for the host, in place of the code that hiprtc would make."""

import ctypes
import subprocess
from pathlib import Path

from tilewright.core.files import atomic_write, stable_hash
from tilewright.gpu_runner.kernels.compiler import CodeObject
from tilewright.gpu_runner.kernels.sources import cache_folder


def _library(kernel, call):
    path = cache_folder() / f"{stable_hash(kernel.fingerprint, call.key)}.so"
    if not path.exists():
        files = Path(__file__).with_name("threads.hpp"), kernel.settings.path("source")
        text = "".join(f'#include "{file}"\n' for file in files) + f"EXPORT({call.name})"
        _, macros = call.compile.args
        command = ["c++", "-std=c++17", "-shared", "-fPIC", *macros, "-xc++", "-", "-o"]
        with atomic_write(path) as scratch:  # other test processes share the cache
            subprocess.run([*command, scratch], input=text, text=True, check=True)
    return path


def binary_of(kernel, call):
    path, widths = _library(kernel, call), ctypes.create_string_buffer(64)
    ctypes.CDLL(path).widths(widths)
    return CodeObject(call.name, 0, 0, tuple(widths.value), (), path.read_bytes())


def launcher_of(kernel, call):
    library, sizes = ctypes.CDLL(_library(kernel, call)), ctypes.c_uint * 3
    return lambda grid, block, shared_bytes, table: library.launch(
        sizes(*grid), sizes(*block), ctypes.c_void_p(table)
    )
