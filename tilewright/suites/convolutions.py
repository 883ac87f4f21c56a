"""Suites of the weight gradients of convolutional networks."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tilewright.core.ops.conv_bwd_weight import ConvBwdWeight, Sizes
from tilewright.suites.base import Suite


def resnet50() -> Suite:
    description = "ResNet-50's convolutions, weighted by how often each occurs"
    return _suite("resnet50", description, _resnet50_layers(), (1, 32, 128))


def convolutions() -> Suite:
    description = "Grouped, depthwise, dilated, 1D and 3D convolutions"
    layers = [*_grouped(), *_dilated(), *_audio(), *_video()]
    return _suite("convolutions", description, layers, (1, 8, 32))


def small_convolutions() -> Suite:
    description = "Convolutions of networks for CIFAR, MNIST and keyword spotting"
    return _suite("small_convolutions", description, _small_networks(), (1, 2, 4, 8))


def _suite(name: str, description: str, layers: Iterable[ConvBwdWeight], batches: Sizes) -> Suite:
    entries = itertools.product(layers, batches, ("bf16", "fp16"))
    problems = (replace(layer, batch=batch, dtype=dtype) for layer, batch, dtype in entries)
    return Suite.of(name, description, ((problem, 1.0) for problem in problems))


def _layer(
    inputs: int,
    outputs: int,
    size: Sizes,
    filter_size: int,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
) -> ConvBwdWeight:
    """Return a layer that is padded to keep its size. Channels are counted over all groups."""
    spatial = (
        (value,) * len(size)
        for value in (filter_size, stride, dilation * (filter_size // 2), dilation)
    )
    window, strides, padding, dilations = spatial
    channels = inputs // groups, outputs // groups
    return ConvBwdWeight(1, *channels, size, window, strides, padding, dilations, groups)


def _resnet50_layers() -> Iterator[ConvBwdWeight]:
    """Yield the layers of ResNet-50 v1.5, in which each stage's 3x3 layer halves the image."""
    yield _layer(3, 64, (224, 224), 7, stride=2)
    inputs, side = 64, 56
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            yield _layer(inputs, width, (side, side), 1)
            yield _layer(width, width, (side, side), 3, stride)
            if block == 0:
                yield _layer(inputs, 4 * width, (side, side), 1, stride)
            inputs, side = 4 * width, side // stride
            yield _layer(width, inputs, (side, side), 1)


def _grouped() -> Iterator[ConvBwdWeight]:
    for width, side in ((128, 56), (256, 28), (512, 14), (1024, 7)):  # ResNeXt-50
        yield _layer(width, width, (side, side), 3, groups=32)
    for width, side, stride in ((96, 112, 2), (144, 56, 1), (384, 14, 1), (960, 7, 1)):
        yield _layer(width, width, (side, side), 3, stride, groups=width)  # MobileNetV2
    yield _layer(384, 384, (14, 14), 7, groups=384)  # ConvNeXt-T


def _dilated() -> Iterator[ConvBwdWeight]:
    """Yield the last stage of DeepLabv3, then its pyramid pooling layers."""
    yield _layer(512, 512, (33, 33), 3, dilation=2)
    for dilation in (6, 12, 18):
        yield _layer(2048, 256, (33, 33), 3, dilation=dilation)


def _audio() -> Iterator[ConvBwdWeight]:
    for width in (384, 1280):  # Whisper's stem
        yield _layer(80, width, (3000,), 3)
        yield _layer(width, width, (3000,), 3, stride=2)
    for filter_size, dilation in ((3, 1), (7, 3), (11, 5)):  # HiFi-GAN
        yield _layer(128, 128, (2048,), filter_size, dilation=dilation)


def _video() -> Iterator[ConvBwdWeight]:
    """Yield the 3D layers of C3D."""
    for inputs, outputs, frames, side in ((64, 128, 16, 56), (128, 256, 8, 28), (256, 512, 4, 14)):
        yield _layer(inputs, outputs, (frames, side, side), 3)
    yield _layer(512, 512, (2, 7, 7), 3)


def _small_networks() -> Iterator[ConvBwdWeight]:
    yield ConvBwdWeight(1, 1, 6, (32, 32), (5, 5))  # LeNet-5
    yield ConvBwdWeight(1, 6, 16, (14, 14), (5, 5))
    for widths in ((16, 32, 64), (32, 64, 128)):  # ResNet-20, and the same twice as wide
        yield _layer(3, widths[0], (32, 32), 3)
        for width, side in zip(widths, (32, 16, 8), strict=True):
            yield _layer(width, width, (side, side), 3)
        for width, side in zip(widths[:2], (32, 16), strict=True):
            yield _layer(width, 2 * width, (side, side), 3, stride=2)
            yield _layer(width, 2 * width, (side, side), 1, stride=2)
    for inputs, outputs, length in ((16, 24, 98), (24, 32, 49), (32, 48, 25)):  # TC-ResNet8
        yield _layer(inputs, outputs, (length,), 9, stride=2)
        yield _layer(outputs, outputs, ((length + 1) // 2,), 9)
    yield _layer(64, 64, (25, 5), 3, groups=64)  # DS-CNN
    yield _layer(64, 64, (25, 5), 1)
    yield ConvBwdWeight(1, 32, 32, (14, 14, 14), (3, 3, 3))  # VoxNet
