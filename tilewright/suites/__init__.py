"""The built-in suites. None is made until it is asked for."""

from collections.abc import Callable
from functools import partial

from tilewright.suites.attention import attention
from tilewright.suites.base import Suite
from tilewright.suites.convolutions import convolutions, resnet50, small_convolutions
from tilewright.suites.deepbench import deepbench
from tilewright.suites.edges import deep_k, odd
from tilewright.suites.experts import moe
from tilewright.suites.fft import FFT_PREFIX, FFT_SUITES, fft_suite
from tilewright.suites.linear_layers import epilogues, llm_fp8, preshuffled
from tilewright.suites.llm import llm_decode, llm_prefill
from tilewright.suites.small_models import small_models

_MAKERS = (
    llm_decode, llm_prefill, llm_fp8, small_models, attention, deepbench, deep_k, odd,
    preshuffled, epilogues, moe, resnet50, convolutions, small_convolutions,
)  # fmt: skip

SUITES: dict[str, Callable[[], Suite]] = {
    **{make.__name__: make for make in _MAKERS},
    **{FFT_PREFIX + name: partial(fft_suite, name) for name in FFT_SUITES},
}
