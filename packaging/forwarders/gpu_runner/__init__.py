"""Keeps the released `python -m gpu_runner` commands working when installed from a wheel."""

from tilewright.gpu_runner import __path__ as __path__
