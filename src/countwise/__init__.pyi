from . import countspace, metrics, pl, simulate
from .api.clusters import cluster_summary
from .api.diagnostics import Diagnostics, diagnose
from .api.embed import embed
from .api.fits import Fit, fit, load_fit
from .api.graph import cluster, umap
from .api.markers import marker_table, markers
from .api.neighbors import neighbors
from .api.qc import qc
from .api.transform import corrected_counts, transform
from .core.parallel import threads
from .errors import CountwiseWarning, InputError
from .io.read import read
from .methods.registry import METHODS
from .pipeline.analysis import run
from .report import write_report

__all__ = [
    "METHODS",
    "CountwiseWarning",
    "Diagnostics",
    "Fit",
    "InputError",
    "cluster",
    "cluster_summary",
    "corrected_counts",
    "countspace",
    "diagnose",
    "embed",
    "fit",
    "load_fit",
    "marker_table",
    "markers",
    "metrics",
    "neighbors",
    "pl",
    "qc",
    "read",
    "run",
    "simulate",
    "threads",
    "transform",
    "umap",
    "write_report",
]
