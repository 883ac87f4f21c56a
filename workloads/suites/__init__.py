"""The built-in suites. None is made until it is asked for."""

from collections.abc import Callable
from functools import partial

from workloads.suites.attention import attention
from workloads.suites.base import Suite
from workloads.suites.convolutions import convolutions, resnet50, small_convolutions
from workloads.suites.deepbench import deepbench
from workloads.suites.edges import deep_k, odd
from workloads.suites.experts import moe
from workloads.suites.fft import FFT_SUITES, PREFIX, fft_suite
from workloads.suites.linear_layers import epilogues, llm_fp8, preshuffled
from workloads.suites.llm import llm_decode, llm_prefill
from workloads.suites.small_models import small_models

_MAKERS = (
    llm_decode, llm_prefill, llm_fp8, small_models, attention, deepbench, deep_k, odd,
    preshuffled, epilogues, moe, resnet50, convolutions, small_convolutions,
)  # fmt: skip

SUITES: dict[str, Callable[[], Suite]] = {
    **{make.__name__: make for make in _MAKERS},
    **{PREFIX + name: partial(fft_suite, name) for name in FFT_SUITES},
}
