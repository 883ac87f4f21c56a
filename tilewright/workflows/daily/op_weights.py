"""`op_weights.json`: how a budget is split over ops. Composable Kernel's own loads as it is."""

import json
import math
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.ops import OPS, parse_op
from tilewright.formats.text import read_lines

OP_WEIGHTS_NAME = "op_weights.json"


def read_op_weights(path: Path) -> tuple[dict[str, float], list[str]]:
    """The weight of each op that has one above 0, and a warning for each that Tilewright lacks."""
    try:
        document = json.loads("".join(read_lines(path)))
    except ValueError as error:
        raise TilewrightError(f"{path} is not valid JSON: {error}.") from error
    stated = document.get("weights", document) if isinstance(document, dict) else None
    if not isinstance(stated, dict):
        raise TilewrightError(f'{path} must look like {{"weights": {{"gemm": 0.7, "fft": 0.3}}}}.')
    weights: dict[str, float] = {}
    warnings = []
    for name, weight in stated.items():
        if stated is document and name in ("version", "description"):
            continue
        if type(weight) not in (int, float) or not 0 <= weight < math.inf:
            raise TilewrightError(f"{path}: the weight of {name} is {weight!r}. Give 0 or more.")
        try:
            op = parse_op(name)
        except TilewrightError:
            warnings.append(f"{path}: Tilewright has no op {name}; the others share its weight.")
        else:
            weights[op] = weights.get(op, 0) + weight
    if not any(weights.values()):
        raise TilewrightError(f"{path} gives no weight above 0 to any of: {', '.join(OPS)}.")
    return {op: weights[op] for op in OPS if weights.get(op)}, warnings
