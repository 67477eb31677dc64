"""Time GLM-PCA and NewWave at rank 10 against R's packages, with the fit beside the speed.

A package that is not installed gets its recorded time, scaled to this machine, if it has one.
Deviances at different theta cannot be compared; log-likelihoods can.
"""

from pathlib import Path
from typing import NamedTuple

import harness
import latent_setting
import numpy as np
from anndata import AnnData
from scipy import io

import countwise as cw

FIGURES = ("CPU seconds", "log-likelihood", "deviance", "theta")


class Peer(NamedTuple):
    """An R package's fit, our call for the same model, and any recorded figures."""

    package: str
    method: str
    overdispersion: str | float
    recorded: dict[str, float]


PEERS = {
    "poisson": Peer("glmpca", "glmpca", 0, {"CPU seconds": 26, "deviance": 961_412.0}),
    "fastglmpca": Peer("fastglmpca", "glmpca", 0, {}),
    "nb": Peer(
        "glmpca", "glmpca", "global", {"CPU seconds": 159, "deviance": 812_460.0, "theta": 2.8}
    ),
    "newwave": Peer("NewWave", "newwave", "global", {"CPU seconds": 180}),
}


def ours(adata: AnnData, method: str, overdispersion: str | float, repeats: int) -> dict:
    """Our figures for one model."""
    seconds, fitted = harness.cpu_seconds(
        lambda: cw.embed(adata, method, n_comps=10, overdispersion=overdispersion, copy=True),
        repeats,
    )
    facts, a = fitted.uns[method], fitted.var.get(f"{method}_overdispersion")
    theta = np.inf if a is None else 1 / a.max()
    return dict(
        zip(FIGURES, (seconds, facts["log_likelihood"], facts["deviance"], theta), strict=True)
    )


def theirs(name: str, scratch: Path) -> dict[str, float]:
    """A peer's figures, from one run."""
    harness.progress(name)
    harness.measure(["Rscript", harness.FOLDER / "factor_models.R", name, scratch], threads=1)
    return dict(zip(FIGURES, map(float, (scratch / "figures").read_text().split()), strict=True))


def main() -> None:
    """Run the benchmark that the command line describes."""
    options = latent_setting.arguments(__doc__)
    adata, rows = latent_setting.counts(options.data), {}
    harness.print_setting(["countwise"], 1)
    with harness.scratch_folder() as scratch, cw.threads(1):
        io.mmwrite(scratch / "counts.mtx", adata.X.T)
        for name, peer in PEERS.items():
            label = f"`{peer.method}`, overdispersion {peer.overdispersion}"
            if label not in rows:
                rows[label] = ours(adata, peer.method, peer.overdispersion, options.repeats)
            if not options.recorded and harness.has_r_package(peer.package):
                source, row = "run here", theirs(name, scratch)
            elif peer.recorded:
                seconds = latent_setting.scaled(peer.recorded["CPU seconds"])
                source, row = "recorded, scaled", peer.recorded | {"CPU seconds": seconds}
            else:
                continue
            row["times as long"] = row["CPU seconds"] / rows[label]["CPU seconds"]
            rows[f"R {peer.package}, {name} ({source})"] = row
            if "theta" in row and np.isfinite(row["theta"]):
                same = ours(adata, peer.method, 1 / row["theta"], 1)
                rows[f"`{peer.method}`, held at that theta"] = same
    harness.print_table("rank 10", rows)


if __name__ == "__main__":
    main()
