"""The space-filling sampler: scrambled Sobol, Latin-hypercube cover, then maximin."""

from sampling.spread.stages import spread
from sampling.spread.table import sample_table

__all__ = ["sample_table", "spread"]
