"""The interface of a vendor library, and the BLAS and FFT arguments that AMD and NVIDIA share."""

import ctypes
import itertools
import re
from ctypes import Array, c_longlong
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

from tilewright.core.instances import Config
from tilewright.core.ops.base import Problem
from tilewright.core.ops.fft import Fft, FftOperand
from tilewright.core.ops.gemm import Gemm
from tilewright.gpu_runner.kernel import CannotRun, Kernel, Skipped

ONE, ZERO = ctypes.c_float(1), ctypes.c_float(0)  # alpha and beta
NOT_INSTALLED = "not installed"  # the version of a library that did not load
_OUT_OF_MEMORY = 2
_UNSUPPORTED_STATUSES = {
    4: "invalid value",
    8: "invalid size",
    12: "no plan could be made",  # hipFFT's parse error, which it gives when rocFFT refuses
    14: "not implemented",
    16: "not supported",
}


class VendorLibrary(Protocol):
    family: str
    version: str

    def prepare(self, problem: Problem, config: Config) -> Kernel:
        """Return a kernel, which is valid until this is called for another problem."""


class LibraryError(Exception):
    """A library call failed. The context may be corrupt, so the process must exit."""


@dataclass
class MissingLibrary:
    family: str
    reason: str
    version: str = NOT_INSTALLED

    def prepare(self, problem: Problem, config: Config) -> Kernel:
        raise CannotRun(self.reason)


def loader_message(error: Exception) -> str:
    """Return why a library did not load, on one line. A missing symbol is often on the last."""
    text = re.sub(r"\bb'([^']*)'", r"\1", str(error))  # hip-python 6 and 7 print bytes objects
    return " ".join(text.split()).rstrip(".")


def load_library(library: Any, *arguments: object) -> VendorLibrary:
    """Instantiate a library's class, or else a stand-in that reports instances as unsupported."""
    try:
        opened: VendorLibrary = library(*arguments)
    except (ImportError, RuntimeError, OSError, LibraryError) as error:
        reason = f"{library.title} did not load: {loader_message(error)}"
        return MissingLibrary(library.family, reason)
    return opened


@dataclass(frozen=True)
class BlasOperand:
    tensor: str
    transposed: bool
    leading: int
    batch_stride: int


@dataclass(frozen=True)
class GemmCall:
    """The arguments of a GEMM with row-major C for a column-major library: C^T = B^T A^T."""

    rows: int
    columns: int
    depth: int
    batch: int
    dtype: str
    left: BlasOperand
    right: BlasOperand

    @classmethod
    def of(cls, gemm: Problem) -> Self:
        assert isinstance(gemm, Gemm)
        m, n, k, batch = gemm.shape
        if max(gemm.shape) >= 2**31:
            raise CannotRun("the vendor's library takes 32-bit sizes")
        a_by_column, b_by_column = (order == "c" for order in gemm.layout[:2])
        left = BlasOperand("b", b_by_column, k if b_by_column else n, k * n)
        right = BlasOperand("a", a_by_column, m if a_by_column else k, m * k)
        return cls(n, m, k, batch, gemm.dtype, left, right)


def check_fft_status(status: int, title: str) -> None:
    if status == _OUT_OF_MEMORY:
        raise Skipped(f"the device has too little memory for {title}'s plan")
    if status in _UNSUPPORTED_STATUSES:
        raise CannotRun(f"{title} does not support this problem ({_UNSUPPORTED_STATUSES[status]})")
    if status:
        raise LibraryError(f"{title} status {status}")


class FftLayout(NamedTuple):
    """An FFT operand in the libraries' advanced layout: part of a larger array, with one stride."""

    lengths: Array[c_longlong]
    stride: int
    distance: int

    @classmethod
    def of(cls, operand: FftOperand) -> Self:
        lengths = [operand.lengths[0]]
        steps = itertools.pairwise(operand.strides)
        for length, (outer, inner) in zip(operand.lengths[1:], steps, strict=True):
            if outer % inner or outer // inner < length:
                raise CannotRun(
                    f"the vendor's library needs each stride to be a multiple of the next and to "
                    f"step over it, which {operand.strides} do not"
                )
            lengths.append(outer // inner)
        return cls((c_longlong * len(lengths))(*lengths), operand.strides[-1], operand.distance)


@dataclass(frozen=True)
class FftCall:
    """The arguments of a hipFFT or cuFFT plan and of its execution."""

    kind: str  # C2C, R2C or C2R; in double precision Z2Z, D2Z or Z2D
    lengths: Array[c_longlong]
    input: FftLayout
    output: FftLayout
    batch: int
    direction: tuple[int, ...]  # the last argument of a complex transform; a real one has none
    result: str  # the tensor that is written

    @classmethod
    def of(cls, fft: Problem) -> Self:
        assert isinstance(fft, Fft)
        letters = "RC" if fft.dtype == "fp32" else "DZ"
        return cls(
            kind=f"{letters[fft.input.is_complex]}2{letters[fft.output.is_complex]}",
            lengths=(c_longlong * len(fft.lengths))(*fft.lengths),
            input=FftLayout.of(fft.input),
            output=FftLayout.of(fft.output),
            batch=fft.batch,
            direction=() if fft.real else (1 if fft.inverse else -1,),
            result="x" if fft.in_place else "c",
        )
