from . import countspace, metrics, pl, simulate
from .api.clusters import cluster_summary
from .api.diagnostics import Diagnostics, diagnose
from .api.doublets import doublets
from .api.embed import embed
from .api.fits import fit
from .api.fitted import Fit, load_fit
from .api.graph import cluster, umap
from .api.integrate import integrate
from .api.marker_records import marker_table
from .api.markers import markers
from .api.neighbors import neighbors
from .api.pseudobulk import pseudobulk
from .api.qc import qc
from .api.rounding import round_counts
from .api.subcluster import subcluster
from .api.transform import corrected_counts, transform
from .benchmarking.runner import benchmark
from .core.memory import memory
from .core.parallel import threads
from .errors import CountwiseWarning, InputError
from .io.read import read
from .methods.registry import METHODS
from .methods.user import register
from .outputs.benchmark import write_benchmark
from .outputs.comparison import write_comparison
from .pipeline.analysis import run
from .pipeline.comparison import Comparison, compare
from .pipeline.samples import read_samples
from .report import write_report

__all__ = [
    "METHODS",
    "Comparison",
    "CountwiseWarning",
    "Diagnostics",
    "Fit",
    "InputError",
    "benchmark",
    "cluster",
    "cluster_summary",
    "compare",
    "corrected_counts",
    "countspace",
    "diagnose",
    "doublets",
    "embed",
    "fit",
    "integrate",
    "load_fit",
    "marker_table",
    "markers",
    "memory",
    "metrics",
    "neighbors",
    "pl",
    "pseudobulk",
    "qc",
    "read",
    "read_samples",
    "register",
    "round_counts",
    "run",
    "simulate",
    "subcluster",
    "threads",
    "transform",
    "umap",
    "write_benchmark",
    "write_comparison",
    "write_report",
]
