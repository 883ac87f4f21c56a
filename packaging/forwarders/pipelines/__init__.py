"""Keeps the released module name `pipelines.definitions` working when installed from a wheel."""

from tilewright.pipelines import __path__ as __path__
