"""Converts numbers to and from the bits of each dtype, including those that NumPy lacks."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.int64]

# Mantissa bits and exponent bias. The FNUZ forms have no negative zero, and a bias one higher.
_MINIFLOATS = {"fp8": (3, 7), "bf8": (2, 15), "fp8_fnuz": (3, 8), "bf8_fnuz": (2, 16)}
_STORAGE: dict[str, type[np.generic]] = {
    "fp64": np.float64,
    "fp32": np.float32,
    "fp16": np.float16,
    "bf16": np.uint16,  # the top half of an fp32
    **dict.fromkeys(_MINIFLOATS, np.uint8),
    "int8": np.int8,
    "int32": np.int32,
}

UNIT_ROUNDOFF = {"fp16": 2.0**-11, "bf16": 2.0**-8, "fp32": 2.0**-24, "fp64": 2.0**-53}
INT8_MAX = 127


def encoding_on(arch: str, dtype: str) -> str:
    """Return the encoding of `dtype` that an architecture's matrix units use."""
    return f"{dtype}_fnuz" if arch == "gfx942" and dtype in ("fp8", "bf8") else dtype


def size_of(encoding: str) -> int:
    return np.dtype(_STORAGE[encoding]).itemsize


def encode(values: Floats, encoding: str) -> NDArray[Any]:
    """Round to the nearest value of an encoding. For 8-bit floats the values must be in range.

    Operands are drawn from (-1, 1), so for an integer type they are first scaled to 8 bits.
    """
    if encoding.startswith("int"):
        values = np.rint(INT8_MAX * values)
    if encoding in _MINIFLOATS:
        magnitudes = _magnitudes(encoding)
        codes = np.searchsorted((magnitudes[:-1] + magnitudes[1:]) / 2, np.abs(values))
        return np.where((values < 0) & (codes > 0), codes | 0x80, codes).astype(np.uint8)
    if encoding == "bf16":
        bits = values.astype(np.float32).view(np.uint32)
        return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)
    return values.astype(_STORAGE[encoding])


def decode(raw: NDArray[Any], encoding: str) -> Floats:
    stored: NDArray[Any] = raw.view(_STORAGE[encoding])
    if encoding in _MINIFLOATS:
        magnitudes = _magnitudes(encoding)
        return np.concatenate([magnitudes, -magnitudes]).take(stored)
    if encoding == "bf16":
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float64 if encoding in ("fp64", "int32") else np.float32, copy=False)


@cache
def _magnitudes(encoding: str) -> Floats:
    """Return the value of each code whose sign bit is clear. Operands hold no infinity or NaN."""
    bits, bias = _MINIFLOATS[encoding]
    exponent, mantissa = np.divmod(np.arange(128), 1 << bits)
    values: Floats = ((exponent > 0) + mantissa / 2**bits) * 2.0 ** (np.maximum(exponent, 1) - bias)
    return values.astype(np.float32)
