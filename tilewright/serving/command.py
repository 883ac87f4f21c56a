"""The options and the output of `tilewright tune --serving`."""

import argparse
import shlex
import signal
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tilewright.core.errors import TilewrightError
from tilewright.core.log import log
from tilewright.core.model_options import MODEL_HELP, ModelOptions

if TYPE_CHECKING:
    from tilewright.serving.comparison import Outcome
    from tilewright.suites.models import ModelLayer

_SERVERS = ("vllm", "sglang", "torch")
_DEFAULT_BUDGET = 1400
_FUSABLE_EXPERTS = 256  # SGLang fuses the shared expert of a model with this many routed ones
_FLAGS = ("tp", "ep", "quantization", "layers", "server_path", "device_name", "budget", "check")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "a served model", "As in `tilewright tune --serving vllm MODEL --tp 4`."
    )
    group.add_argument(
        "--serving",
        type=str.lower,
        choices=_SERVERS,
        help="Tune the layers of MODEL, a config.json or its folder, and write this server's "
        "files. A second run resumes.",
    )
    group.add_argument("--tp", type=int, metavar="N", help=MODEL_HELP["tp"])
    group.add_argument("--ep", type=int, metavar="N", help=MODEL_HELP["ep"])
    group.add_argument("--quantization", metavar="NAME", help=MODEL_HELP["quantization"])
    group.add_argument("--layers", choices=("moe", "linear"), help="Only these layers.")
    group.add_argument(
        "--server-path",
        type=Path,
        metavar="FOLDER",
        help="The server's unpacked wheel or checkout.  [default: the installed package]",
    )
    group.add_argument(
        "--device-name", metavar="NAME", help="The device in the files' names.  [default: this GPU]"
    )
    group.add_argument(
        "--budget",
        type=int,
        metavar="N",
        help=f"Timings to search each layer with.  [default: {_DEFAULT_BUDGET}; torch: 20000]",
    )
    group.add_argument(
        "--check",
        action="store_const",
        const=True,
        help="Write nothing. Exit with 1 if a file that the server loads today, or one in --out, "
        "is slower than the default.",
    )


def refuse_serving_flags(arguments: argparse.Namespace) -> None:
    """Raise if a model, or a flag that needs --serving, was given without it."""
    if len(arguments.command) == 1 and (
        (path := Path(arguments.command[0])).suffix == ".json" or (path / "config.json").is_file()
    ):
        raise TilewrightError(f"To tune a model, add --serving and one of: {', '.join(_SERVERS)}.")
    if given := [flag for flag in _FLAGS if getattr(arguments, flag) is not None]:
        raise TilewrightError(
            f"--{given[0].replace('_', '-')} is for --serving. Put a program's flags after `--`."
        )


def tune_serving(arguments: argparse.Namespace) -> int:
    """Run the command, print its tables, and return its exit status."""
    from tilewright.serving.comparison import check_report, tuning_report

    if len(arguments.command) != 1:
        raise TilewrightError("Give one model: its config.json, or the folder that holds it.")
    if arguments.budget is not None and arguments.budget < 1:
        raise TilewrightError(f"--budget is {arguments.budget}. Give a whole number from 1.")
    out: Path = (arguments.out or Path(f"tuned-{arguments.serving}")).expanduser().absolute()
    if out.exists() and not out.is_dir():
        raise TilewrightError(f"{out} is a file. Give --out a folder.")
    if arguments.check and arguments.out and not out.exists():
        raise TilewrightError(f"There is no folder {out} to check.")
    try:
        outcome = _tune(_read_layers(arguments), arguments, out)
    except KeyboardInterrupt:
        log.info("Stopped." + " The same command goes on from here." * (not arguments.check))
        return 128 + signal.SIGINT
    if arguments.check:
        parts, has_passed = check_report(outcome.layers)
        print("\n\n".join(parts))
        return int(not has_passed)
    print("\n\n".join(tuning_report(outcome.layers)))
    if not outcome.paths and outcome.why_no_paths:
        print(f"\n{outcome.why_no_paths}")
        return 0
    if not outcome.paths:
        raise TilewrightError("No file was written.")
    steps = [f"out={shlex.quote(str(out))}", *outcome.install_steps]
    print("\n  ".join(["\nWrote:", *map(str, outcome.paths)]))
    print("\n  ".join(["To use the files:", *steps]))
    return 0


def _read_layers(arguments: argparse.Namespace) -> list["ModelLayer"]:
    from tilewright.core.serving_layers import Experts
    from tilewright.formats.model_config import read_model

    text, options = (
        arguments.command[0],
        ModelOptions(arguments.tp, arguments.ep, arguments.quantization),
    )
    if not Path(text).expanduser().exists():
        text, options = options.with_suffix(text)
    path = Path(text).expanduser()
    model = read_model(path, options)
    if arguments.serving == "sglang" and options.fuse_shared is None:
        fused = read_model(path, replace(options, fuse_shared=True))
        sizes = (e.layer for e in fused.layers if isinstance(e.layer, Experts))
        if any((e.experts, e.shared, e.ep) == (_FUSABLE_EXPERTS + 1, 1, 1) for e in sizes):
            log.info(
                "SGLang usually runs the shared expert with the others. If yours does not, add "
                ",fuse_shared=false to the model's path."
            )
            model = fused
    for notice in model.notices:
        log.info(f"{path}: {notice}")
    layers = [
        entry
        for entry in model.layers
        if arguments.layers in (None, "moe" if isinstance(entry.layer, Experts) else "linear")
    ]
    if not layers:
        raise TilewrightError(f"{path} has no experts, so --layers moe leaves nothing to tune.")
    return layers


def _tune(layers: Sequence["ModelLayer"], arguments: argparse.Namespace, out: Path) -> "Outcome":
    check, checks_out = bool(arguments.check), bool(arguments.check and arguments.out)
    if arguments.serving == "torch":
        from tilewright.serving.torch_gemms import tune_torch_gemms

        if arguments.server_path or arguments.device_name:
            raise TilewrightError("--server-path and --device-name are for vllm and sglang only.")
        return tune_torch_gemms(layers, out, arguments.budget, check, checks_out)
    from tilewright.serving.triton_kernels import ServerRequest, tune_triton_kernels

    request = ServerRequest(
        arguments.serving,
        arguments.server_path and arguments.server_path.expanduser(),
        arguments.device_name,
        out,
        arguments.budget or _DEFAULT_BUDGET,
        check,
        checks_out=checks_out,
    )
    return tune_triton_kernels(layers, request)
