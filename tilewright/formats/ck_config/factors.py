"""A feasible set held as independent tables, whose cross product may be too large to list."""

import math
import random
from collections.abc import Iterator, Sequence
from functools import reduce

import polars as pl


def count_rows(factors: Sequence[pl.DataFrame]) -> int:
    return math.prod(len(factor) for factor in factors)


def pool_of_rows(factors: Sequence[pl.DataFrame], size: int, seed: int) -> pl.DataFrame:
    """`size` different rows of the product, and one more for each level that those miss.

    The product is cut into `size` equal runs and each gives a row, so no region is left out.
    """
    count = count_rows(factors)
    if size >= count:
        return reduce(lambda left, right: left.join(right, how="cross"), factors)
    rng = random.Random(seed)
    # Python's integers, because a row's number can pass 64 bits.
    numbers = [rng.randrange(i * count // size, (i + 1) * count // size) for i in range(size)]
    pool = _rows_at(factors, numbers)
    extra = sorted(set(_rows_of_missing_levels(factors, pool, rng)))
    return pl.concat([pool, _rows_at(factors, extra)])


def _strides(factors: Sequence[pl.DataFrame]) -> Iterator[tuple[pl.DataFrame, int]]:
    for index, factor in enumerate(factors):
        yield factor, count_rows(factors[index + 1 :])


def _rows_at(factors: Sequence[pl.DataFrame], numbers: Sequence[int]) -> pl.DataFrame:
    columns: list[pl.Series] = []
    for factor, stride in _strides(factors):
        height = len(factor)
        positions = pl.Series([number // stride % height for number in numbers], dtype=pl.Int64)
        columns.extend(factor[positions])
    return pl.DataFrame(columns)


def _rows_of_missing_levels(
    factors: Sequence[pl.DataFrame], pool: pl.DataFrame, rng: random.Random
) -> Iterator[int]:
    count = count_rows(factors)
    for factor, stride in _strides(factors):
        for axis in factor:
            missing = axis.is_first_distinct() & ~axis.is_in(pool[axis.name].unique().implode())
            for position in missing.arg_true():
                number = rng.randrange(count)
                yield number + (position - number // stride % len(factor)) * stride
