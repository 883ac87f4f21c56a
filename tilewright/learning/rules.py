"""Composable Kernel's occupancy rule for split-K: the baseline that a policy must beat."""

import numpy as np

from tilewright.core.families.base import k_steps, tile_count
from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape, Variant
from tilewright.learning.candidates import Kernel
from tilewright.learning.model import Model

_MOST_SLICES = 128  # CK's limit, for accuracy
_SHAPES_TO_CHOOSE_ON = 300


def occupancy_rule(kernel: Kernel, shape: Shape, cu_count: int) -> Config:
    """Split until every CU is full, with the clamps that CK's kernels apply."""
    split = kernel.occupancy * cu_count // tile_count(shape, kernel.config)
    most = _MOST_SLICES if kernel.splits[1:] else 1
    return kernel.at(max(1, min(split, k_steps(shape, kernel.config), most)))


def best_single_kernel(model: Model, variant: Variant) -> Kernel:
    """The rule sets only the split, so it is given the kernel that suits it best in training."""
    menu, cu_count = model.menus[variant], model.encoder.cu_count
    problems = [problem for problem in model.problems if problem.variant == variant]
    problems = problems[:: -(-len(problems) // _SHAPES_TO_CHOOSE_ON)]
    picks = [[occupancy_rule(kernel, p.shape, cu_count) for kernel in menu] for p in problems]
    return menu[int(np.log(model.predict_lists(problems, picks)).mean(axis=0).argmin())]
