"""Turns a language model's `config.json` into its layers on one rank, and so into a suite."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tilewright.core.dtypes import dtype_name
from tilewright.core.errors import TilewrightError
from tilewright.core.model_options import FP8_SCALINGS, ModelOptions, read_quantization
from tilewright.core.ops.base import Problem
from tilewright.core.ops.gemm import SCALE_BLOCK
from tilewright.core.serving_layers import USUAL_TOKENS, Experts, Layer, Linear
from tilewright.suites.transformer import (
    Attention,
    LatentAttention,
    WeightShapes,
    head_shape,
    mlp_shapes,
    shard,
)

# The `model_type` of each known architecture.
ARCHITECTURES = {
    "LlamaForCausalLM": "llama",
    "MistralForCausalLM": "mistral",
    "Qwen3ForCausalLM": "qwen3",
    "Qwen3MoeForCausalLM": "qwen3_moe",
    "MixtralForCausalLM": "mixtral",
    "DeepseekV3ForCausalLM": "deepseek_v3",
    "GptOssForCausalLM": "gpt_oss",
}

_HEAD = "lm_head"
_NO_NAME = "It names no architecture"
_MAX_SEQUENCES = 1024  # in one step. The head runs on the last token of each.
_MAX_BLOCKS = 1000
_MIN_SCALE_BLOCK = 32
# A checkpoint has separate modules where a server runs one GEMM. The first stands for them all.
_CHECKPOINT_NAMES = {
    "qkv_proj": "q_proj", "qkv_a_proj": "q_a_proj", "kv_a_proj": "kv_a_proj_with_mqa",
    "gate_up_proj": "gate_proj",
}  # fmt: skip


class ModelLayer(NamedTuple):
    name: str
    layer: Layer
    launches: int  # in one step

    @property
    def token_counts(self) -> list[int]:
        return [n for n in USUAL_TOKENS if self.name != _HEAD or n <= _MAX_SEQUENCES]


@dataclass(frozen=True)
class ServedModel:
    layers: tuple[ModelLayer, ...]
    notices: tuple[str, ...]  # what was assumed, for the user to see

    @property
    def weights(self) -> dict[Problem, float]:
        """Each layer's problems at the usual token counts, with their launches in one step."""
        launches: Counter[Problem] = Counter()
        for entry in self.layers:
            launches.update({entry.layer.problem(n): entry.launches for n in entry.token_counts})
        return {problem: float(count) for problem, count in launches.items()}


def served_model(document: Mapping[str, Any], options: ModelOptions) -> ServedModel:
    """Return the layers that one rank runs for the model whose `config.json` is `document`."""
    builder = _LayerBuilder(document, options)
    counts = Counter(builder.layers())
    layers = (ModelLayer(name, layer, count) for (name, layer), count in counts.items())
    return ServedModel(tuple(layers), tuple(dict.fromkeys(builder.notices)))


class _LayerBuilder:
    """Reads the config's fields as it needs them, so that a missing one is named."""

    def __init__(self, document: Mapping[str, Any], options: ModelOptions) -> None:
        nested = document.get("text_config")
        self.config = nested if isinstance(nested, Mapping) else document
        self.options, self.tp, self.ep = options, options.tp or 1, options.ep or 1
        self.notices: list[str] = []
        self.kind = _model_type(self.config)
        self.hidden = self.size("hidden_size")
        whole = {**document, **self.config}
        self.quantization = read_quantization(
            whole.get("quantization_config"), options.quantization
        )
        self.dtype = dtype_name(str(whole.get("dtype") or whole.get("torch_dtype")))
        if self.dtype not in ("bf16", "fp16"):
            self.dtype = "bf16"
            self.notices.append("It names no 16-bit dtype, so bf16 is assumed.")

    def size(self, *names: str, default: int | None = None, least: int = 1) -> int:
        """Return the first of these fields that the config has."""
        name = next((name for name in names if self.config.get(name) is not None), names[0])
        if (value := self.config.get(name)) is None:
            if default is None:
                raise TilewrightError(f"It has no {name}, which a {self.kind} model needs.")
            return default
        if type(value) not in (int, float) or not least <= value < 2**31 or value % 1:
            raise TilewrightError(f"{name} is {value!r}, and must be a whole number from {least}.")
        return int(value)

    def layers(self) -> Iterator[tuple[str, Layer]]:
        """Yield each GEMM and each mixture of experts of one step, in order."""
        if (blocks := self.size("num_hidden_layers")) > _MAX_BLOCKS:
            raise TilewrightError(f"num_hidden_layers is {blocks}, and the most is {_MAX_BLOCKS}.")
        if self.ep > 1 and not any(map(self.has_experts, range(blocks))):
            raise TilewrightError("--ep divides experts between ranks, and this model has none.")
        attention = self.attention().shapes(self.hidden, self.tp)
        for index in range(blocks):
            block = f"model.layers.{index}"
            yield from self.linears(attention, f"{block}.self_attn", self.has("attention_bias"))
            if self.has_experts(index):
                yield from self.mixture(block)
            else:
                shapes = mlp_shapes(self.hidden, self.size("intermediate_size"), self.tp)
                yield from self.linears(shapes, f"{block}.mlp", self.has("mlp_bias"))
        n, k = head_shape(self.hidden, self.size("vocab_size"), self.tp)
        yield _HEAD, Linear(n, k, self.dtype, out_dtype=self.dtype)

    def has(self, flag: str) -> bool:
        return self.config.get(flag) is True

    def attention(self) -> Attention | LatentAttention:
        heads = self.size("num_attention_heads")
        if self.kind == "deepseek_v3":
            names = "kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"
            q_rank = self.size("q_lora_rank", default=0) or None
            return LatentAttention(heads, q_rank, *map(self.size, names))
        # In the other architectures a head's size does not follow from the hidden size.
        is_implied = self.kind in ("llama", "mistral", "mixtral") and self.hidden % heads == 0
        head_dim = self.size("head_dim", default=self.hidden // heads if is_implied else None)
        return Attention(heads, self.size("num_key_value_heads", default=heads), head_dim)

    def has_experts(self, index: int) -> bool:
        if self.kind == "qwen3_moe":
            if not isinstance(dense := self.config.get("mlp_only_layers") or [], list):
                raise TilewrightError("mlp_only_layers must be a list.")
            return (
                index not in dense
                and (index + 1) % self.size("decoder_sparse_step", default=1) == 0
            )
        if self.kind == "deepseek_v3":
            first = self.size("first_k_dense_replace", least=0)
            return index >= first and index % self.size("moe_layer_freq", default=1) == 0
        return self.kind in ("mixtral", "gpt_oss")

    def linears(
        self, shapes: WeightShapes, parent: str, bias: bool = False, prefix: str = ""
    ) -> Iterator[tuple[str, Linear]]:
        for name, (n, k) in shapes.items():
            weights = self.quantization.of_module(f"{parent}.{_CHECKPOINT_NAMES.get(name, name)}")
            scaling = FP8_SCALINGS.get(weights, "none")  # mxfp4 is for experts only
            is_k_divided = self.tp > 1 and name in ("o_proj", "down_proj")
            if scaling == "block" and is_k_divided and k % SCALE_BLOCK:
                raise TilewrightError(
                    f"With --tp {self.tp}, {prefix}{name} has K = {k}, which cuts through a block "
                    f"of {SCALE_BLOCK} fp8 weights. Give a smaller --tp."
                )
            dtype = self.dtype if scaling == "none" else "fp8"
            yield prefix + name, Linear(n, k, dtype, scaling, self.dtype, bias)

    def mixture(self, block: str) -> Iterator[tuple[str, Layer]]:
        """Yield the router, any shared experts, and the routed experts."""
        total = self.size("num_local_experts", "num_experts", "n_routed_experts")
        is_narrow = self.kind in ("qwen3_moe", "deepseek_v3")
        width = self.size("moe_intermediate_size" if is_narrow else "intermediate_size")
        bias = self.kind == "gpt_oss"
        yield "router", Linear(total, self.hidden, self.dtype, "none", self.dtype, bias)
        shared = self.size("n_shared_experts", default=0, least=0)
        fused = shared if self.options.fuse_shared else 0
        if shared and not fused:
            shapes = mlp_shapes(self.hidden, shared * width, self.tp)
            yield from self.linears(shapes, f"{block}.mlp.shared_experts", prefix="shared_")
        if self.tp % self.ep and self.ep % self.tp:
            raise TilewrightError(
                f"Of --tp {self.tp} and --ep {self.ep}, one must divide the other."
            )
        if (top_k := self.size("num_experts_per_tok", "experts_per_token")) > total:
            raise TilewrightError(f"num_experts_per_tok is {top_k}, with only {total} experts.")
        layer = Experts(
            experts=shard(total, self.ep, "The number of experts", "--ep") + fused,
            top_k=top_k + fused,
            width=shard(width, max(1, self.tp // self.ep), "An expert's width"),
            hidden=self.hidden,
            dtype=self.dtype,
            ep=self.ep,
            shared=fused,
        )
        parent = "block_sparse_moe" if self.kind == "mixtral" else "mlp"
        yield "experts", self.quantized(layer, f"{block}.{parent}.experts.0.gate_proj")

    def quantized(self, layer: Experts, module: str) -> Experts:
        if (weights := self.quantization.of_module(module)) == "none":
            return layer
        if weights == "mxfp4":
            return replace(layer, dtype="fp4", scaling="block", block=32)
        layer = replace(layer, dtype="fp8", scaling=FP8_SCALINGS[weights])
        if layer.scaling != "block" or layer.width % SCALE_BLOCK == 0:
            return layer
        if (block := math.gcd(SCALE_BLOCK, layer.width, layer.hidden)) < _MIN_SCALE_BLOCK:
            raise TilewrightError(
                f"With --tp {self.tp}, an expert's width is {layer.width}, which no block of fp8 "
                "weights divides. Give a smaller --tp, or --ep."
            )
        self.notices.append(
            f"An expert's width of {layer.width} is no multiple of {SCALE_BLOCK}, so its scales "
            f"are for blocks of {block}, as vLLM makes them."
        )
        return replace(layer, block=block)


def _model_type(config: Mapping[str, Any]) -> str:
    """Return the model's type. A server goes by `architectures`, so that comes first."""
    listed = config.get("architectures")
    name = str(listed[0] if isinstance(listed, list) and listed else listed or "")
    kind = ARCHITECTURES.get(name) if name else config.get("model_type")
    if kind not in ARCHITECTURES.values():
        found = f"Its architecture, {name or kind}, is not one" if name or kind else _NO_NAME
        raise TilewrightError(
            f"{found} that Tilewright knows: {', '.join(ARCHITECTURES)}. For another model, give "
            "the server's log or a file of its shapes as the suite."
        )
    return str(kind)
