"""`select --near`: XeTLA's way of choosing, which moves a requested tile to one that exists."""

from collections.abc import Mapping, Sequence

import numpy as np

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config
from tilewright.core.ops.base import Variant
from tilewright.learning.baselines import xetla
from tilewright.learning.candidates import capped, offers
from tilewright.learning.timings import Sized
from tilewright.learning.training import Learned
from tilewright.policy.policy_set import Heuristic
from tilewright.workflows.project import Project


def nearest_configs(
    project: Project,
    heuristics: Mapping[Variant, Heuristic],
    problems: Sequence[Sized],
    request: Mapping[str, int],
    max_split_k: int | None,
) -> list[Config]:
    """The tile is the nearest that is known to work. The model chooses the other axes."""
    folders = {one.model_id: project.home.models(one.target.name) for one in heuristics.values()}
    models = {name: Learned(name, folder).model for name, folder in folders.items()}
    chosen = []
    for problem in problems:
        model = models[heuristics[problem.variant].model_id]
        if problem.variant not in model.menus:
            raise TilewrightError(f"The newest model has no {problem.variant.name}.")
        menu = capped(model.menus[problem.variant], max_split_k)
        tile = xetla.nearest_kernel([kernel.config for kernel in menu], request).tile
        menu = tuple(kernel for kernel in menu if kernel.config.tile == tile)
        configs = offers(menu, problem.shape, model.encoder.cu_count)
        chosen.append(configs[int(np.argmin(model.predict_lists([problem], [configs])[0]))])
    return chosen


def xetlas_own_tile(request: Mapping[str, int], local_ratio: int | None) -> xetla.Tile:
    if len(request) != len(xetla.Tile._fields):
        raise TilewrightError(
            "With no sizes, --near answers from XeTLA's own tiles and needs its five numbers, as "
            "in 256,128,32,64,32. For a trained family, give --shape too."
        )
    asked = xetla.Request(xetla.Tile(*request.values()), local_ratio is not None, local_ratio or 1)
    return xetla.adjust(asked).tile
