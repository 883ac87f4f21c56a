"""The space-filling sampler: scrambled Sobol, Latin-hypercube coverage, then maximin."""

from tilewright.sampling.space_filling.stages import spread
from tilewright.sampling.space_filling.table import sample_table

__all__ = ["sample_table", "spread"]
