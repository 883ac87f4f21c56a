"""What a compiled kernel says of itself."""

import re
import struct
from typing import Any


def is_rdna(arch: str) -> bool:
    return re.fullmatch(r"gfx1[0-2][0-3][0-9a-f]", arch) is not None


def hsaco_metadata(code: bytes, name: str | None = None) -> dict[str, Any]:
    """A kernel's entry in an AMD code object's metadata note: the named one, or the first."""
    import msgpack

    owner = code.index(b"AMDGPU\0\0")
    (size,) = struct.unpack_from("<I", code, owner - 8)
    kernels: list[dict[str, Any]] = msgpack.unpackb(code[owner + 8 :][:size])["amdhsa.kernels"]
    return next(kernel for kernel in kernels if name in (None, kernel[".name"]))


def hsaco_argument_bytes(code: bytes, name: str | None = None) -> tuple[int, ...]:
    """The width of each argument that the caller passes. The runtime fills the hidden ones."""
    arguments = hsaco_metadata(code, name).get(".args", [])
    return tuple(
        each[".size"] for each in arguments if not each[".value_kind"].startswith("hidden")
    )


def ptx_argument_bytes(ptx: str) -> tuple[int, ...]:
    signature = ptx.partition(".entry")[2].partition(")")[0]
    found = re.findall(r"\.param (?:\.align \d+ )?\.[a-z](\d+) [^,\[]*(?:\[(\d+)\])?", signature)
    return tuple(int(bits) // 8 * int(count or 1) for bits, count in found)


def matrix_instructions(assembly: str) -> tuple[str, ...]:
    """The matrix-unit instructions in AMD assembly or PTX."""
    pattern = r"\b(v_mfma_\w+|v_wmma_\w+|wgmma\.mma_async|mma\.sync|tcgen05\.mma)\b"
    return tuple(sorted(set(re.findall(pattern, assembly))))
