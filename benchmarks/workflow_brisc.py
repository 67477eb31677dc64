"""brisc's side of workflow.py: its defaults, which are 2,000 genes and 50 components.

Its markers come from detection rates with no rank test, and its UMAP is the reproducible one.
"""

import sys
from pathlib import Path

from brisc import SingleCell
from stopwatch import Stopwatch


def main(data: Path, folder: Path, threads: int, umap: bool) -> None:
    """Analyse `data`, and write `result.h5ad` and `run.json` into `folder`."""
    watch = Stopwatch()
    with watch.step("read"):
        cells = SingleCell(data, num_threads=threads)
    with watch.step("embed"):
        cells = cells.skip_qc().hvg().normalize().pca()
    with watch.step("neighbors"):
        cells = cells.neighbors().shared_neighbors()
    with watch.step("cluster"):
        cells = cells.cluster()
    if umap:
        with watch.step("umap"):
            cells = cells.umap()
    with watch.step("markers"):
        cells.find_markers("cluster")
    with watch.step("write"):
        cells.save(folder / "result.h5ad")
    watch.save(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), "--no-umap" not in sys.argv)
