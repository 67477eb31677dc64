from . import countspace, metrics, pl, simulate
from .api.clusters import cluster_summary
from .api.diagnostics import Diagnostics, diagnose
from .api.embed import embed
from .api.fits import Fit, fit, load_fit
from .api.graph import cluster, umap
from .api.markers import marker_table, markers
from .api.neighbors import neighbors
from .api.qc import qc
from .api.rounding import round_counts
from .api.transform import corrected_counts, transform
from .benchmarking.runner import benchmark
from .core.parallel import threads
from .errors import CountwiseWarning, InputError
from .io.read import read
from .methods.registry import METHODS
from .methods.user import register
from .outputs.benchmark import write_benchmark
from .pipeline.analysis import run
from .report import write_report

__all__ = [
    "METHODS",
    "CountwiseWarning",
    "Diagnostics",
    "Fit",
    "InputError",
    "benchmark",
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
    "register",
    "round_counts",
    "run",
    "simulate",
    "threads",
    "transform",
    "umap",
    "write_benchmark",
    "write_report",
]
