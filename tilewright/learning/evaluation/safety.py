"""Finds policies that can pick a kernel which has since given a wrong result."""

import polars as pl

from tilewright.core.instances import parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Variant
from tilewright.policy.policy_set import PolicySet


def unsafe_variants(heuristic: PolicySet, wrong: pl.DataFrame) -> set[Variant]:
    """`wrong` has the `problem` and `config` of each of the family's wrong results."""
    pairs = {
        (parse_problem(problem).variant, parse_config(config).kernel)
        for problem, config in wrong.select("problem", "config").iter_rows()
    }
    return {
        variant
        for variant, kernel in pairs
        if variant in heuristic.policies and kernel in heuristic.policies[variant].kernels
    }
