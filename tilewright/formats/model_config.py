"""Reads a model's `config.json`, with only the standard library."""

import json
import re
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.model_options import ModelOptions
from tilewright.formats.text import open_bytes, read_lines
from tilewright.suites.models import ServedModel, served_model

CONFIG_NAME = "config.json"

_MODEL_KEY = re.compile(rb'"(architectures|model_type|text_config)"\s*:')
_HEAD_BYTES = 1 << 20


def is_model(path: Path) -> bool:
    """Return whether a path is a model's folder or config, rather than a file of shapes."""
    if path.is_dir():
        return True
    with open_bytes(path) as file:
        head = file.read(_HEAD_BYTES).replace(b"\0", b"")  # the keys are ASCII in any encoding
    # A table in JSON Lines has sizes, and a log that prints a config starts with other text.
    has_sizes = re.search(rb'(?i)"(m|problem|shape)"\s*:', head)
    starts_object = re.match(rb'(\W|json)*?\{\s*["}]', head[:200])
    return not has_sizes and (
        path.name == CONFIG_NAME or bool(starts_object and _MODEL_KEY.search(head))
    )


def read_model(path: Path, options: ModelOptions) -> ServedModel:
    """Return the layers of the model whose config is `path`, or is in the folder `path`."""
    if path.is_dir():
        path /= CONFIG_NAME
    if not path.exists():
        raise TilewrightError(
            f"There is no {path}. Give a model's {CONFIG_NAME}, or the folder that holds it. "
            "Nothing is downloaded, and the weights are not needed."
        )
    try:
        document = json.loads("".join(read_lines(path, unicode_only=True)))
    except (ValueError, RecursionError) as error:
        raise TilewrightError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(document, dict):
        raise TilewrightError(f"{path} is not a model's config, which is one JSON object.")
    if options.hidden or options.top_k:
        raise TilewrightError(
            f"{path}: hidden and top_k are for a server's log. A model has its own."
        )
    try:
        return served_model(document, options)
    except TilewrightError as error:
        raise TilewrightError(f"{path}: {error}") from error
