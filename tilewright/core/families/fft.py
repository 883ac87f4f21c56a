"""The FFT families. They are the vendors' own: timed for regressions, with nothing to tune."""

from tilewright.core.families.base import Family
from tilewright.core.ops.base import Variant


def _supports(variant: Variant) -> bool:
    return variant.dtype in ("fp32", "fp64")


VENDOR_CUFFT = Family("vendor_cufft", "fft", ("cuda",), (), _supports)
VENDOR_HIPFFT = Family("vendor_hipfft", "fft", ("hip",), (), _supports)
VENDOR_SCIPY_FFT = Family("vendor_scipy_fft", "fft", ("cpu",), (), _supports)
