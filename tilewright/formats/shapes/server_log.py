"""Reads the lines in which vLLM and SGLang say that they found no tuned file for a layer."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.model_options import ModelOptions
from tilewright.core.ops.base import Problem
from tilewright.core.ops.gemm import SCALE_BLOCK
from tilewright.core.serving_layers import USUAL_TOKENS, Experts, Layer, Linear
from tilewright.formats.problems import ReadContext
from tilewright.formats.text import read_lines
from tilewright.suites.experts import models_with_experts

_MARK = re.compile(r"config\sfile\snot\sfound")
_FILE_NAME = re.compile(
    r"\b(?:E=(?P<experts>#),N=(?P<width>#)|N=(?P<n>#),K=(?P<k>#)),device_name=[^,/]{0,200}?"
    r"(?:,dtype=(?P<dtype>\w+?))?(?:,block_shape=\[(?P<rows>#),\s?(?P<columns>#)\])?"
    r"(?P<rowwise>,per_channel_quant=True)?(?:_down)?\.json".replace("#", "[1-9][0-9]{0,8}"),
    re.IGNORECASE,
)
_DTYPES = {"fp8_w8a8": "fp8", "int8_w8a8": "int8", "float32": "fp32"}


def missing_file_lines(path: Path) -> list[tuple[int, str]]:
    """Return the lines that report a missing file, with their numbers."""
    return [(n, line) for n, line in enumerate(read_lines(path), 1) if _MARK.search(line.lower())]


def read(
    lines: list[tuple[int, str]], context: ReadContext, options: ModelOptions
) -> dict[Problem, float]:
    """Return each layer at the usual token counts. It counts once, as every rank repeats it."""
    layers: list[Layer] = []
    seen = set()
    for number, line in lines:
        name = _FILE_NAME.search(line)
        if (key := name and name.groups()) in seen:
            continue
        seen.add(key)
        try:
            if not name:
                raise TilewrightError("It names no fused-MoE or block-fp8 file.")
            layers += _layers(name, context, options)
        except TilewrightError as error:
            context.note(f"Passed over line {number}: {error}")
    return {layer.problem(tokens): 1.0 for layer in layers for tokens in USUAL_TOKENS}


def _layers(name: re.Match[str], context: ReadContext, options: ModelOptions) -> Iterator[Layer]:
    stated = (name["dtype"] or "").lower()
    if stated and stated not in _DTYPES:
        raise TilewrightError(f"Weights of the type {stated} are not supported.")
    dtype = context.dtype(_DTYPES.get(stated), "bf16")
    if not stated and dtype not in ("bf16", "fp16"):
        raise TilewrightError(f"A name with no dtype is for bf16 or fp16, not for {dtype}.")
    block = int(name["rows"] or SCALE_BLOCK)
    if name["rows"] != name["columns"] or (name["n"] and block != SCALE_BLOCK):
        raise TilewrightError(f"Blocks of {name['rows']}x{name['columns']} are not supported.")
    scaling = "block" if name["rows"] else "rowwise" if name["rowwise"] else "tensor"
    scaling = scaling if dtype in ("fp8", "int8") else "none"
    if name["n"]:
        yield Linear(int(name["n"]), int(name["k"]), dtype, scaling)
        return
    layer = Experts(int(name["experts"]), 1, int(name["width"]), 1, dtype, scaling, block)
    layer = replace(layer, ep=options.ep or 1)
    title = f"E={layer.experts},N={layer.width}"
    advice = "Give the model's config.json, or add ,hidden=H,top_k=K to the log's path."
    if options.hidden and options.top_k:
        layer = replace(layer, hidden=options.hidden, top_k=options.top_k)
        layer.problem(1)  # raises if top_k is too large
        yield layer
        return
    known = {
        model: found
        for model, found in models_with_experts(layer)
        if options.hidden in (None, found.hidden) and options.top_k in (None, found.top_k)
    }
    if not known:
        raise TilewrightError(f"{title} does not say the hidden size or top-k. {advice}")
    context.note(
        f"{title} does not say the hidden size or top-k, so those of {' and of '.join(known)} are "
        f"taken. If it is another model: {advice}"
    )
    yield from known.values()
