"""The references, against a direct implementation of each op's definition."""

import itertools

import numpy as np
import pytest

from tests.gpu_runner.cases import PRODUCTS, TRANSFORMS
from tilewright.core.ops import parse_problem
from tilewright.core.ops.gemm import Gemm, GemmMultiD, GemmPreshuffle
from tilewright.core.ops.grouped_gemm import GroupedGemm
from tilewright.gpu_runner.kernels.packing import pack
from tilewright.gpu_runner.operands.encodings import decode, encode
from tilewright.gpu_runner.operands.tensors import Tensor
from tilewright.gpu_runner.references import fft as fft_reference
from tilewright.gpu_runner.references import reference_for


def _values(tensor):
    return tensor.values_at(np.arange(tensor.elements))


@pytest.mark.parametrize("layout", ["rrr", "rcr", "crr", "ccr", "rrc", "rcc", "crc", "ccc"])
def test_gemm(layout):
    reference = reference_for(Gemm(3, 4, 5, "fp32", layout, batch=2), "cpu")
    a, b = _values(reference.a), _values(reference.b)
    if layout[2] == "c":  # the kernel is given B as its A
        a, b = b, a

    def matrix(flat, rows, columns, order):
        return flat.reshape(2, rows, columns) if order == "r" else flat.reshape(2, columns, rows).mT

    expected = matrix(a, 3, 5, layout[0]) @ matrix(b, 5, 4, layout[1])
    np.testing.assert_allclose(matrix(reference.to_array(), 3, 4, layout[2]), expected)


def test_multi_d():
    reference = reference_for(GemmMultiD(3, 4, 5, layout="rrr", d_tensors=3), "cpu")
    product = _values(reference.a).reshape(3, 5) @ _values(reference.b).reshape(5, 4)
    d0, d1, d2 = _values(reference.d).reshape(3, 3, 4)
    np.testing.assert_allclose(reference.to_array(), (product * d0 * d1 * d2).ravel())


def test_grouped():
    reference = reference_for(GroupedGemm(((2, 3, 4), (5, 1, 6)), layout="rrr"), "cpu")
    a, b = _values(reference.a), _values(reference.b)
    first, second = a[:8].reshape(2, 4) @ b[:12].reshape(4, 3), a[8:].reshape(5, 6) @ b[12:]
    np.testing.assert_allclose(reference.to_array(), np.concatenate([first.ravel(), second]))


def test_packed_weights_give_the_product_of_the_unpacked(monkeypatch):
    weights = np.random.default_rng(0).normal(size=(2, 70, 21))
    packed = np.concatenate([pack(matrix).ravel() for matrix in weights])
    reference = reference_for(GemmPreshuffle(3, 21, 70, batch=2), "cpu")
    contents = {"a": _values(reference.a), "b": packed}
    monkeypatch.setattr(Tensor, "values_at", lambda tensor, at: contents[tensor.name][at])
    assert reference.b.elements == packed.size
    np.testing.assert_allclose(
        reference.to_array(), (contents["a"].reshape(2, 3, 70) @ weights).ravel()
    )


@pytest.mark.parametrize("key", [key for key in PRODUCTS if key.startswith("conv")])
def test_convolution(key):
    conv = parse_problem(key)
    reference = reference_for(conv, "cpu")
    gradients = _values(reference.a).reshape(conv.batch, *conv.output, conv.groups, -1)
    images = _values(reference.b).reshape(conv.batch, *conv.input, conv.groups, -1)
    expected = np.zeros((*conv.filter, conv.groups, conv.out_channels, conv.in_channels))
    for window, tap in itertools.product(np.ndindex(conv.output), np.ndindex(conv.filter)):
        pixel = np.multiply(window, conv.stride) + np.multiply(tap, conv.dilation) - conv.padding
        if (pixel >= 0).all() and (pixel < conv.input).all():
            expected[tap] += np.einsum("ngo,ngi->goi", gradients[:, *window], images[:, *pixel])
    np.testing.assert_allclose(
        reference.to_array(), np.moveaxis(expected, (-3, -2), (0, 1)).ravel()
    )


@pytest.mark.parametrize("key", PRODUCTS)
def test_single_elements_agree_with_the_whole(key):
    reference = reference_for(parse_problem(key), "cpu")
    to_array = reference.to_array()
    for index in (0, to_array.size // 2, to_array.size - 1):
        assert reference.element(index) == pytest.approx(to_array[index])


@pytest.mark.parametrize("longest_table", [2, 5, 1 << 16], ids=["sparse", "gaps", "dense"])
def test_transform_pairs(monkeypatch, longest_table):
    monkeypatch.setattr(fft_reference, "_MAX_TABLE_LENGTH", longest_table)
    for fft in TRANSFORMS:
        given, expected = (side.to_array() for side in reference_for(fft, "cpu").pair())
        transform = getattr(np.fft, f"{'i' * fft.inverse}{'r' * fft.real}fftn")
        norm, axes = "forward" if fft.inverse else "backward", range(1, given.ndim)
        np.testing.assert_allclose(transform(given, fft.lengths, axes, norm), expected, atol=1e-10)


@pytest.mark.parametrize(
    ("encoding", "code_of_one", "min_exponent"),
    [("fp8", 0x38, -9), ("fp8_fnuz", 0x40, -10), ("bf8", 0x3C, -16), ("bf8_fnuz", 0x40, -17)],
)
def test_8_bit_floats(encoding, code_of_one, min_exponent):
    values, codes = np.array([1, -1, 2.0**min_exponent, 0]), [code_of_one, code_of_one | 0x80, 1, 0]
    assert encode(values, encoding).tolist() == codes
    assert decode(np.array(codes, np.uint8), encoding).tolist() == values.tolist()
    assert encode(np.array([-1e-30]), encoding).tolist() == [0]  # FNUZ reads 0x80 as NaN
