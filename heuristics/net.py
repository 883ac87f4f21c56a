"""Fits the policy's net: one hidden layer on the sizes, and a linear score for each candidate."""

import numpy as np
from scipy.optimize import minimize

from heuristics.timings import Floats

_UNITS = 16
_SHARPNESS = 12.0  # scores are times over the roofline; this turns them into odds of being picked
_ITERATIONS = 250
_PULL = 0.02  # towards the starting weights, against the loss summed over shapes


def fit_net(inputs: Floats, terms: Floats, slowness: Floats) -> tuple[Floats, Floats]:
    """Weights that lose the least time, from arrays of shapes x (candidates x) values.

    Returns a row for each unit (bias, inputs) and for each candidate (bias, units, terms).
    """
    count, candidates = slowness.shape
    lost = np.log(slowness / slowness.min(axis=1, keepdims=True))
    mean, spread = inputs.mean(axis=0), np.where(np.ptp(inputs, axis=0) > 0, inputs.std(axis=0), 1)
    x = np.column_stack([np.ones(count), (inputs - mean) / spread])
    # A term is scaled by its size where its candidate is a contender, which is where it matters.
    care = np.exp(-4 * lost) + 1e-3
    scale = np.sqrt(np.einsum("sct,sc->ct", terms**2, care) / care.sum(axis=0)[:, None])
    scale[scale == 0] = 1
    scaled = np.ascontiguousarray((terms / scale).transpose(1, 0, 2))  # candidates x shapes x terms

    first = np.random.default_rng(0).normal(0, 0.5, (x.shape[1], _UNITS))
    start = np.concatenate([first.ravel(), _regress(x, first, scaled, slowness, care).ravel()])

    def unpack(weights: Floats) -> tuple[Floats, Floats]:
        return weights[: first.size].reshape(first.shape), weights[first.size :].reshape(
            candidates, -1
        )

    def expected_loss(weights: Floats) -> tuple[float, Floats]:
        inner, outer = unpack(weights)
        hidden = _hidden(x, inner)
        of_units, of_terms = outer[:, : _UNITS + 1], outer[:, _UNITS + 1 :]
        scores = hidden @ of_units.T + (scaled @ of_terms[:, :, None])[:, :, 0].T
        odds = np.exp(-_SHARPNESS * (scores - scores.min(axis=1, keepdims=True)))
        odds /= odds.sum(axis=1, keepdims=True)
        each = (odds * lost).sum(axis=1, keepdims=True)
        slope = -_SHARPNESS * odds * (lost - each)
        to_inner = x.T @ ((slope @ of_units[:, 1:]) * (hidden[:, 1:] > 0))
        to_outer = np.hstack([slope.T @ hidden, (slope.T[:, None, :] @ scaled)[:, 0, :]])
        moved = weights - start
        gradient = np.concatenate([to_inner.ravel(), to_outer.ravel()]) + 2 * _PULL * moved
        return float(each.sum() + _PULL * moved @ moved), gradient

    options = {"maxiter": _ITERATIONS}
    inner, outer = unpack(
        minimize(expected_loss, start, jac=True, options=options, method="L-BFGS-B").x
    )
    # Fold the scaling into the weights, so that a pick has none to do.
    raw = inner[1:] / spread[:, None]
    outer[:, _UNITS + 1 :] /= scale
    return np.vstack([inner[0] - mean @ raw, raw]).T, outer


def _hidden(x: Floats, inner: Floats) -> Floats:
    return np.column_stack([np.ones(len(x)), np.maximum(x @ inner, 0)])


def _regress(x: Floats, inner: Floats, scaled: Floats, slowness: Floats, care: Floats) -> Floats:
    """A start: each candidate's score is fitted to its time, by ridge regression."""
    hidden = _hidden(x, inner)
    rows = []
    for index, terms in enumerate(scaled):
        design = np.hstack([hidden, terms])
        weighted = design.T * care[:, index] / slowness[:, index] ** 2
        ridge = 1e-2 * np.eye(design.shape[1])
        rows.append(np.linalg.solve(weighted @ design + ridge, weighted @ slowness[:, index]))
    return np.array(rows)
