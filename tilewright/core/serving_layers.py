"""Describes the layers of a served language model as problems that differ only in their tokens."""

from dataclasses import dataclass, replace
from typing import Self

from tilewright.core.errors import TilewrightError
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.ops.gemm import SCALE_BLOCK, Gemm
from tilewright.core.ops.named import NamedProblem

MOE_OP = "fused_moe"
MOE_DIMS = ("tokens", "experts", "top_k", "width", "hidden")

# The token counts at which vLLM and SGLang tune their own files.
USUAL_TOKENS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096)


@dataclass(frozen=True)
class Experts:
    """One rank's part of a mixture-of-experts layer: both of its GEMMs, at any number of tokens."""

    experts: int  # on this rank
    top_k: int
    width: int  # of one expert on this rank. The first GEMM's output is twice as wide.
    hidden: int
    dtype: str = "bf16"
    scaling: str = "none"  # or tensor, rowwise or block
    block: int = SCALE_BLOCK  # the side of a block of weights that share a scale
    ep: int = 1  # the number of ranks that the experts are divided between
    shared: int = 0  # how many of the experts, and of the top k, every token goes to

    def problem(self, tokens: int) -> NamedProblem:
        """Return the layer's problem. It has a tag only for what differs from the usual."""
        if self.top_k > self.experts * self.ep:
            raise TilewrightError(f"top_k is {self.top_k}, with only {self.experts} experts.")
        usual = {"scaling": "none", "block": SCALE_BLOCK, "ep": 1, "shared": 0}
        tags = {name: value for name in usual if (value := getattr(self, name)) != usual[name]}
        sizes = tokens, self.experts, self.top_k, self.width, self.hidden
        return NamedProblem.of(
            MOE_OP, dict(zip(MOE_DIMS, sizes, strict=True)), {"dtype": self.dtype, **tags}
        )

    @classmethod
    def of(cls, problem: Problem) -> Self:
        """Return the layer of a problem whose variant passes `is_moe`."""
        sizes, tags = problem.dims, problem.variant.tags
        return cls(
            sizes["experts"],
            sizes["top_k"],
            sizes["width"],
            sizes["hidden"],
            dtype=tags["dtype"],
            scaling=tags.get("scaling", "none").lower(),
            block=int(tags.get("block", SCALE_BLOCK)),
            ep=int(tags.get("ep", 1)),
            shared=int(tags.get("shared", 0)),
        )

    @property
    def block_shape(self) -> list[int] | None:
        return [self.block, self.block] if self.scaling == "block" else None

    def flops(self, tokens: int) -> float:
        return 6.0 * tokens * self.top_k / self.ep * self.width * self.hidden

    def bytes_moved(self, tokens: int) -> float:
        """Return the expected traffic under uniform routing, which reads only the experts used."""
        used = self.experts * (1 - (1 - self.top_k / (self.experts * self.ep)) ** tokens)
        slots = tokens * self.top_k / self.ep
        inputs = 3 * used * self.width * self.hidden + tokens * self.hidden + slots * self.width
        return inputs * (1 if self.dtype == "fp8" else 2) + 2 * slots * (
            2 * self.width + self.hidden
        )

    def __str__(self) -> str:
        sizes = f"E={self.experts}, N={self.width}, hidden={self.hidden}, top_k={self.top_k}"
        return f"{sizes}, {self.problem(1).variant.name.replace(',', ', ')}"


@dataclass(frozen=True)
class Linear:
    """One rank's part of a linear layer, with weights [n, k], at any number of tokens."""

    n: int
    k: int
    dtype: str = "bf16"
    scaling: str = "none"
    out_dtype: str = "bf16"
    bias: bool = False

    def problem(self, tokens: int) -> Gemm:
        return Gemm(
            tokens, self.n, self.k, self.dtype, "rcr", 1, self.out_dtype, self.bias, self.scaling
        )

    def __str__(self) -> str:
        return f"N={self.n}, K={self.k}, {self.problem(1).variant.name}"


Layer = Experts | Linear


def is_moe(variant: Variant) -> bool:
    """Return whether a variant has the sizes and the tags from which `Experts.of` reads a layer."""
    tags = variant.tags
    return (
        variant.op == MOE_OP
        and set(variant.dims) == set(MOE_DIMS)
        and "dtype" in tags
        and all(tags.get(name, "1").isdecimal() for name in ("block", "ep", "shared"))
        and all(int(tags.get(name, 1)) > 0 for name in ("block", "ep"))
    )


def is_block_fp8_linear(variant: Variant) -> bool:
    kind = variant.op, variant.dtype, variant.layout, variant.scaling
    return kind == (Gemm.op, "fp8", "rcr", "block") and variant.out_dtype in ("bf16", "fp16")


def split_problem(problem: Problem) -> tuple[Layer, int]:
    """Return the layer and the number of tokens of a GEMM or of a `fused_moe` problem."""
    if isinstance(problem, Gemm):
        layer = Linear(problem.n, problem.k, problem.dtype, problem.scaling, problem.out_dtype)
        return replace(layer, bias=problem.bias), problem.m
    return Experts.of(problem), problem.dims["tokens"]
