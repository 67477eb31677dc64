"""The report: one HTML file that works offline, written for a reader who is not an analyst."""

from countwise.report.page import render_report, write_report

__all__ = ["render_report", "write_report"]
