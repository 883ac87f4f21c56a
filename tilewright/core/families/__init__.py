"""The built-in kernel families: their axes and their legality. The runner builds them."""

from tilewright.core.families.base import Family
from tilewright.core.families.conv_bwd_weight import CPU_CONV_BWD_WEIGHT, TRITON_CONV_BWD_WEIGHT
from tilewright.core.families.fft import VENDOR_CUFFT, VENDOR_HIPFFT, VENDOR_SCIPY_FFT
from tilewright.core.families.gemm import CPU_SPLITK, TRITON_SPLITK, VENDOR_CUBLAS, VENDOR_HIPBLAS
from tilewright.core.families.gemm_multi_d import CPU_MULTI_D, TRITON_MULTI_D
from tilewright.core.families.gemm_preshuffle import CPU_PRESHUFFLE, TRITON_PRESHUFFLE
from tilewright.core.families.grouped_gemm import CPU_GROUPED, TRITON_GROUPED
from tilewright.core.targets import Target

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        *(CPU_SPLITK, TRITON_SPLITK, VENDOR_CUBLAS, VENDOR_HIPBLAS),
        *(CPU_PRESHUFFLE, TRITON_PRESHUFFLE),
        *(CPU_MULTI_D, TRITON_MULTI_D),
        *(CPU_GROUPED, TRITON_GROUPED),
        *(CPU_CONV_BWD_WEIGHT, TRITON_CONV_BWD_WEIGHT),
        *(VENDOR_SCIPY_FFT, VENDOR_CUFFT, VENDOR_HIPFFT),
    )
}


def families_for(target: Target) -> list[Family]:
    return [family for family in FAMILIES.values() if target.backend in family.backends]
