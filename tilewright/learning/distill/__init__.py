"""Distils a policy from the model.

The model judges a pool of configs on made-up shapes near those that it was trained on. A tree
sorts the shapes by which configs suit them, and each leaf learns to choose among its best few.
"""

from tilewright.learning.distill.distiller import distill

__all__ = ["distill"]
