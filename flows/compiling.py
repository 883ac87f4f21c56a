"""Builds a tier's code objects with no device, and copies them where they can be inspected."""

import json
from collections import Counter
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

from flows.day import Day
from gpu_runner.kernels import builds_for
from gpu_runner.kernels.compiler import BuildError, build, build_all, build_id, compiler_version
from sampling.daily.advice import NoAdvice
from sampling.daily.history import History
from sampling.daily.rounds import next_round
from sampling.manifest import Round
from workloads.errors import TilewrightError
from workloads.files import stamp, write_text

BUILDS_VERSION = 1
_EXTRAS = {
    "hip": ("rocm", ".hsaco", ("triton", "msgpack")),
    "cuda": ("cuda", ".cubin", ("triton",)),
}


def compile_tier(day: Day, folder: Path) -> str:
    """Returns a summary. The sample is that of a first day, and nothing is stored in the home."""
    target = day.target
    if target.backend not in _EXTRAS:
        raise TilewrightError(f"{target.name} has no code objects. Give a GPU, as --target gfx942.")
    extra, suffix, modules = _EXTRAS[target.backend]
    if not all(map(find_spec, modules)):
        raise TilewrightError(
            f"Compiling needs Tilewright's {extra} extra: pip install '.[{extra}]'."
        )
    rounds: list[Round] = []
    for _ in day.order.kinds:
        rounds.append(next_round(day.order, day.offer.spaces, rounds, History(), NoAdvice()))
    specs = builds_for(instance for one in rounds for instance in one.instances)
    folder.mkdir(parents=True, exist_ok=True)
    build_all(specs, target.arch)

    entries, counts = [], Counter[str]()
    for spec in specs:
        entry = asdict(spec) | {"constants": dict(spec.constants)}
        try:
            facts = asdict(build(spec, target.arch))
        except BuildError as error:
            entries.append(entry | {"error": str(error)})
            counts["failed"] += 1
            continue
        name = f"{spec.function}_{build_id(spec, target.arch)}{suffix}"
        (folder / name).write_bytes(facts.pop("code"))
        entries.append({"file": name, **entry, **facts})
        counts.update(
            built=1,
            matrix=bool(facts["matrix_instructions"]),
            large=facts["shared_bytes"] > target.shared_bytes,
        )
    index = folder / "builds.json"
    head = {**stamp("builds", BUILDS_VERSION), "arch": target.arch, "compiler": compiler_version()}
    write_text(index, json.dumps({**head, "builds": entries}, indent=1) + "\n")
    summary = (
        f"{counts['built']:,} code objects for {target.arch}: {counts['matrix']:,} use matrix "
        f"instructions, {counts['large']:,} need too much shared memory. See {index}"
    )
    if counts["failed"]:
        raise TilewrightError(f"{counts['failed']:,} builds failed. {summary}")
    return summary
