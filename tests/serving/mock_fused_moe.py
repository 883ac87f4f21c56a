"""Stands in for vLLM's fused_moe.py: its interface and its lookup, round a plain kernel of ours.

It is read as source and never imported. Like vLLM's, it imports what a tuning host does not have.
"""

import json
from pathlib import Path

import compiled_extension
import vllm.envs as envs
from vllm.model_executor.layers.fused_moe.moe_align_block_size import moe_align_block_size
from vllm.platforms import current_platform
from vllm.triton_utils import tl, triton

compiled_extension.start_the_gpu()


@triton.jit
def experts_kernel(
    a, b, c, weights, slots, experts, padded, n, k, count, top_k, WEIGHTED: tl.constexpr,
    BLOCK_SIZE_M: tl.constexpr, BLOCK_SIZE_N: tl.constexpr, BLOCK_SIZE_K: tl.constexpr,
    GROUP_SIZE_M: tl.constexpr,
):  # fmt: skip
    tile = tl.program_id(0)
    if tile * BLOCK_SIZE_M < tl.load(padded):
        slot = tl.load(slots + tile * BLOCK_SIZE_M + tl.arange(0, BLOCK_SIZE_M))[:, None]
        column = tl.program_id(1) * BLOCK_SIZE_N + tl.arange(0, BLOCK_SIZE_N)[None, :]
        b += (tl.load(experts + tile) * n + column) * k
        total = tl.full((BLOCK_SIZE_M, BLOCK_SIZE_N), 0.0, tl.float32)
        for step in range(k // BLOCK_SIZE_K):  # wrong unless the tile divides k
            inner = step * BLOCK_SIZE_K + tl.arange(0, BLOCK_SIZE_K)
            rows = tl.load(a + slot // top_k * k + inner[None, :], slot < count, 0.0)
            total += tl.dot(rows, tl.load(b + inner[:, None]))
        if WEIGHTED:
            total *= tl.load(weights + slot, slot < count, 0.0)
        tl.store(c + slot * n + column, total, slot < count)


def invoke_fused_moe_triton_kernel(
    A, B, C, topk_weights, sorted_token_ids, expert_ids, num_tokens_post_padded, mul_routed_weight,
    top_k, config,
):  # fmt: skip
    _, n, k = B.shape
    sorting = sorted_token_ids, expert_ids, num_tokens_post_padded
    grid = len(expert_ids), n // config["BLOCK_SIZE_N"]
    sizes = n, k, len(A) * top_k, top_k
    experts_kernel[grid](A, B, C, topk_weights, *sorting, *sizes, mul_routed_weight, **config)


def _prepare_expert_assignment(topk_ids, config, global_num_experts):
    return moe_align_block_size(topk_ids, config["BLOCK_SIZE_M"], global_num_experts)


def get_moe_configs(E, N):
    device = current_platform.get_device_name().replace(" ", "_")
    path = Path(envs.VLLM_TUNED_CONFIG_FOLDER, f"E={E},N={N},device_name={device}.json")
    entries = json.loads(path.read_text()) if path.exists() else {}
    return {int(key): entry for key, entry in entries.items()}


def try_get_optimal_moe_config(w2_shape, M):
    if found := get_moe_configs(w2_shape[0], w2_shape[2]):
        return found[min(found, key=lambda key: abs(key - M))]
    sizes = {"BLOCK_SIZE_M": 16 if M <= 40 else 64, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 64}
    return sizes | {"GROUP_SIZE_M": 1}
