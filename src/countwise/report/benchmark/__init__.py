"""The results of a benchmark as one interactive HTML file that works offline."""

from countwise.report.benchmark.page import render_benchmark

__all__ = ["render_benchmark"]
