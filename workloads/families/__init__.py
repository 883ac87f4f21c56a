"""The built-in kernel families: their axes and their legality. The runner builds them."""

from workloads.families.base import Family
from workloads.families.gemm import CPU_SPLITK, TRITON_SPLITK, VENDOR_CUBLAS, VENDOR_HIPBLAS
from workloads.targets import Target

FAMILIES: dict[str, Family] = {
    family.name: family for family in (CPU_SPLITK, TRITON_SPLITK, VENDOR_CUBLAS, VENDOR_HIPBLAS)
}


def families_for(target: Target) -> list[Family]:
    return [family for family in FAMILIES.values() if target.backend in family.backends]
