"""The built-in suites."""

from collections.abc import Callable

from workloads.suites.base import Suite
from workloads.suites.deepbench import deepbench
from workloads.suites.edges import deep_k, odd
from workloads.suites.llm import llm_decode, llm_prefill

SUITES: dict[str, Callable[[], Suite]] = {
    make.__name__: make for make in (llm_decode, llm_prefill, deepbench, deep_k, odd)
}
