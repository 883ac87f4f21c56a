"""Says how a model is served: its parallelism, and the types of its weights."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, NamedTuple, Self

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.ops.gemm import SCALE_BLOCK

# The scaling of each kind of fp8 weights.
FP8_SCALINGS = {"fp8": "tensor", "fp8_rowwise": "rowwise", "fp8_block": "block"}
QUANTIZATIONS = ("none", *FP8_SCALINGS)
# The help of each option's flag.
MODEL_HELP = {
    "tp": "A model's tensor-parallel ranks.  [default: 1]",
    "ep": "A model's expert-parallel ranks.  [default: 1]",
    "quantization": f"In place of the config's own: {', '.join(QUANTIZATIONS)}.",
}

_OPTION = re.compile(r",\s*([A-Za-z_-]+)\s*=\s*([\w.+-]*)\s*$")
_COMPRESSED_STRATEGIES = {"tensor": "fp8", "channel": "fp8_rowwise", "block": "fp8_block"}
_SKIP_LISTS = ("modules_to_not_convert", "ignored_layers", "ignore")


def parse_quantization(text: str) -> str:
    if (name := text.strip().lower().replace("-", "_")) not in QUANTIZATIONS:
        raise unknown_name_error("quantization", text, QUANTIZATIONS)
    return name


@dataclass(frozen=True)
class ModelOptions:
    """What a `config.json` or a server's log leaves open. None stands for the default."""

    tp: int | None = None  # tensor-parallel ranks
    ep: int | None = None  # expert-parallel ranks
    quantization: str | None = None  # in place of the config's own
    fuse_shared: bool | None = None  # whether shared experts run in the routed experts' kernel
    hidden: int | None = None  # this and top_k are for logs, whose file names omit them
    top_k: int | None = None

    def __post_init__(self) -> None:
        for name in ("tp", "ep", "hidden", "top_k"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise TilewrightError(f"{name} is {value}. Give a whole number from 1.")
        if self.quantization is not None:
            object.__setattr__(self, "quantization", parse_quantization(self.quantization))

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    @property
    def suffix(self) -> str:
        """The options as they follow a path in a suite's name, as in `,tp=4`."""
        return "".join(f",{name}={str(value).lower()}" for name, value in self.given.items())

    def with_suffix(self, text: str) -> tuple[str, Self]:
        """Split `PATH,tp=4` into its path and these options, with those of the text on top."""
        options = self
        while match := _OPTION.search(text):
            name = match[1].lower().replace("-", "_")
            options = replace(options, **{name: _parse_option(name, match[2].lower())})
            text = text[: match.start()]
        return text, options


NO_MODEL_OPTIONS = ModelOptions()


def _parse_option(name: str, text: str) -> Any:
    if name not in (names := [field.name for field in fields(ModelOptions)]):
        raise unknown_name_error("option of a suite", name, names)
    if name == "quantization":
        return text
    if name == "fuse_shared":
        if text not in ("true", "false"):
            raise TilewrightError(f"fuse_shared is {text!r}. Write true or false.")
        return text == "true"
    if not re.fullmatch("[1-9][0-9]{0,8}", text):
        raise TilewrightError(f"{name} is {text!r}. Give a whole number from 1.")
    return int(text)


class Quantization(NamedTuple):
    """The format of a model's weights, and the modules that stay in 16 bits."""

    name: str  # one of `QUANTIZATIONS`, or mxfp4
    skipped: re.Pattern[str] | None = None

    def of_module(self, module: str) -> str:
        return "none" if self.skipped and self.skipped.match(module) else self.name


def read_quantization(config: object, override: str | None) -> Quantization:
    """Interpret a `quantization_config`. An `override` applies to all layers that can take it."""
    if override or not config:
        return Quantization(override or "none")
    if not isinstance(config, Mapping):
        raise TilewrightError("quantization_config is not an object.")
    method, block = str(config.get("quant_method")).lower(), config.get("weight_block_size")
    name = {
        "fp8": "fp8_block" if block else "fp8",
        "fbgemm_fp8": "fp8_rowwise",
        "mxfp4": "mxfp4",
    }.get(method)
    if method == "compressed-tensors":
        name, block = _compressed_tensors(config.get("config_groups"))
    if not name or (name == "fp8_block" and block != [SCALE_BLOCK, SCALE_BLOCK]):
        raise TilewrightError(
            f"Its quantisation, {method}{f' in blocks of {block}' if block else ''}, is not one "
            "that Tilewright knows: fp8 (by tensor, by row or in blocks of 128) or mxfp4. To get "
            f"its shapes in another type, give --quantization: {', '.join(QUANTIZATIONS)}."
        )
    lists = [config.get(key) or [] for key in _SKIP_LISTS]
    if not all(isinstance(names, list) for names in lists):
        raise TilewrightError("quantization_config must list the modules that it leaves out.")
    patterns = [_module_pattern(str(entry)) for names in lists for entry in names]
    try:
        return Quantization(name, re.compile("|".join(patterns)) if patterns else None)
    except re.error as error:
        raise TilewrightError(f"quantization_config has a bad pattern: {error}.") from error


def _compressed_tensors(groups: Any) -> tuple[str | None, object]:
    """Return the format and the block, if one scheme has both weights and activations in fp8."""
    match list(groups.values()) if isinstance(groups, Mapping) else None:
        case [
            {
                "weights": {"type": "float", "num_bits": 8, "strategy": str(strategy), **rest},
                "input_activations": {"type": "float", "num_bits": 8},
            }
        ]:
            return _COMPRESSED_STRATEGIES.get(strategy), rest.get("block_structure")
    return None, None


def _module_pattern(entry: str) -> str:
    """Return a pattern for the modules that an entry names, by dotted parts or after `re:`."""
    if entry.startswith("re:"):
        return f"(?:{entry.removeprefix('re:')})"
    glob = ".*".join(map(re.escape, entry.split("*")))
    return rf"(?:.*\.)?{glob}(?:\.|$)"
