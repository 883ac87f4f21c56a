"""The dense arithmetic rates of devices, from their makers' data sheets."""

from tilewright.core.dtypes import element_bytes

# The boost clock in GHz, then what one CU does in a cycle: operations on elements of 8, 4, 2 and 1
# bytes, and on narrower ones. The rate for 4 bytes is tf32's where the device has it, since
# libraries time that under the name of fp32.
_RATES = {
    "gfx900": (1.6, 8, 128, 256, 512, 512),
    "gfx906": (1.8, 64, 128, 256, 512, 1024),
    "gfx908": (1.502, 64, 256, 1024, 1024, 1024),
    "gfx90a": (1.7, 256, 256, 1024, 1024, 1024),
    "gfx942": (2.1, 256, 1024, 2048, 4096, 4096),
    "gfx950": (2.4, 128, 2048, 4096, 8192, 16384),
    "gfx1100": (2.5, 8, 256, 512, 512, 1024),
    "gfx1201": (2.97, 8, 256, 1024, 2048, 4096),
    "sm_70": (1.6, 64, 128, 1024, 1024, 1024),
    "sm_80": (1.41, 128, 1024, 2048, 4096, 8192),
    "sm_90": (1.98, 256, 2048, 4096, 8192, 8192),
}
_WIDTHS = (8, 4, 2, 1, 0.5)


def peak_tflops(arch: str, cu_count: int, dtype: str) -> float | None:
    """The most that the device can do with inputs of `dtype`, or None if that is not known."""
    if arch not in _RATES:
        return None
    ghz, *per_cycle = _RATES[arch]
    width = element_bytes(dtype) / (2 if dtype.startswith("complex") else 1)
    column = next((i for i, least in enumerate(_WIDTHS) if width >= least), -1)
    return per_cycle[column] * cu_count * ghz / 1e3
