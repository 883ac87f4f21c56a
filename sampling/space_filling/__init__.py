"""The space-filling sampler: scrambled Sobol, Latin-hypercube coverage, then maximin."""

from tilewright.sampling.space_filling.stages import spread

__all__ = ["spread"]
