"""Put the parts of the report together."""

import os
from pathlib import Path

from anndata import AnnData

from countwise.api import keys
from countwise.errors import InputError
from countwise.io.atomic import staged_file
from countwise.pipeline.digest import Digest, digest_of
from countwise.pipeline.edited import up_to_date
from countwise.pipeline.record import reasons
from countwise.report.clusters import describe_clusters, has_long_names
from countwise.report.environment import template, templates
from countwise.report.explorer import explorer_data
from countwise.report.figures import Picture, annotation_figures, draw_trial_figure, marker_figures
from countwise.report.methods import describe_methods
from countwise.report.overview import describe_input
from countwise.report.samples import describe_samples


def write_report(adata: AnnData, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write the report on a result as one HTML file, which needs no network.

    Parameters
    ----------
    adata
        A result of `run`, fresh or read back from ``result.h5ad``.
    path
        The file to write.
    overwrite
        Whether to replace a file that exists.
    """
    with staged_file(Path(path), overwrite=overwrite) as scratch:
        write(_digest(adata), scratch)


def render_report(adata: AnnData) -> str:
    """Make the report on a result.

    The page holds cell names, the categorical columns of ``obs`` and the expression of the top
    markers. Of the input's path it holds only the file name. If the clusters were changed or
    renamed since the run, their markers are found again; `adata` stays as it is. The methods
    paragraph tells of the run, and of no later embedding or graph.

    Parameters
    ----------
    adata
        A result of `run`, fresh or read back from ``result.h5ad``.

    Returns
    -------
    The text of the HTML page.
    """
    return render(_digest(adata))


def _digest(adata: AnnData) -> Digest:
    if keys.RUN not in adata.uns:
        raise InputError(
            f"There is no record of a run in uns[{keys.RUN!r}] to report on. "
            "Pass the AnnData that cw.run(adata) returns."
        )
    return digest_of(up_to_date(adata))


def prepare() -> None:
    """Do now what would slow the first page."""
    draw_trial_figure()
    for name in templates().list_templates(filter_func=lambda name: "/" not in name):
        template(name)


def write(digest: Digest, path: Path, drafted: dict[str, Picture] | None = None) -> None:
    path.write_text(render(digest, drafted), encoding="utf-8", errors="replace")


def render(digest: Digest, drafted: dict[str, Picture] | None = None) -> str:
    """`drafted` are its `annotation_figures`, if they have been drawn."""
    adata, markers = digest.annotations, digest.markers
    record = adata.uns[keys.RUN]
    sample = record["choices"].get("sample")
    page = template("report.html")
    return page.render(
        version=record["versions"]["countwise"],
        warnings=list(record["warnings"]),
        notes=list(record["notes"]),
        overview=describe_input(adata),
        why=reasons(record["choices"]),
        pin=record["choices"].get("pin"),
        sample=sample,
        samples=describe_samples(adata, sample),
        by_sample=record["choices"].get("by_sample"),
        integrated=record["choices"].get("integrated"),
        clusters=describe_clusters(adata, markers, sample),
        long_names=has_long_names(markers),
        explorer=explorer_data(digest, sample),
        figures=(drafted or annotation_figures(adata, sample)) | marker_figures(digest.dots),
        methods=describe_methods(adata),
    )
