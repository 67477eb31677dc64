"""Sanity and its distance by the plain formulas, in double precision, with no shortcut."""

import numpy as np
from scipy import special


def sanity(y, totals, v_min=0.01, v_max=20.0):
    """One gene's `ltq`, `error`, `delta`, `noise` and `variance`."""
    v, m = np.geomspace(v_min, v_max, 160)[:, None], y.sum() + 1.0
    base = np.log(m * v * totals) + v * y
    low, high = np.full_like(v, -200), np.full_like(v, 200)
    for _ in range(50):
        q = (low + high) / 2
        w = special.wrightomega(base - q)
        above = w.sum(axis=1, keepdims=True) > m * v
        low, high = np.where(above, q, low), np.where(above, high, q)
    delta, curvature = np.log(w) - np.log(m * v * totals) + q, (w / (1 + w)).sum(1, keepdims=True)
    fit = (y * delta - delta**2 / (2 * v) - np.log1p(w) / 2).sum(axis=1, keepdims=True)
    p = special.softmax((fit - m * q - np.log(curvature / v) / 2).ravel())
    e = np.sqrt(v / (1 + w))
    for _ in range(30):
        e -= (e**2 / 2 + w * (np.expm1(e) - e) - v / 2) / (e + w * np.expm1(e))
    spread = np.where(y == 0, e**2, v / (1 + w) * (1 + w**2 / ((1 + w) * curvature)))
    noise, mu = p @ (spread + (delta - p @ delta) ** 2), special.digamma(m) - q.ravel()
    error = np.sqrt(noise + special.polygamma(1, m) + p @ (mu - p @ mu) ** 2)
    return {
        "ltq": p @ mu + p @ delta,
        "error": error,
        "delta": p @ delta,
        "noise": noise,
        "variance": p @ v.ravel(),
    }


def distances_from(cell, genes):
    """A cell's distance to all, from `sanity` of each gene that is kept."""
    delta, noise, v = (
        np.array([g[key] for g in genes]).T for key in ("delta", "noise", "variance")
    )
    undo = v / np.where(v > noise, v - noise, 1e-6)
    d, h = undo * delta, undo * noise
    prior = np.linspace(0, 2, 401)[:, None] * v
    distances = np.zeros(len(d))
    for other in np.delete(np.arange(len(d)), cell):
        x, t = (d[cell] - d[other]) ** 2, h[cell] + h[other]
        p = special.softmax(-(x / (t + prior) + np.log(t + prior)).sum(axis=1) / 2)
        f = prior / (prior + t)
        distances[other] = np.sqrt(p @ (f**2 * x + f * t).sum(axis=1))
    return distances
