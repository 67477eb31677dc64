"""Simulated counts with a known truth."""

from countwise.simulate.discrete import cell_types

__all__ = ["cell_types"]
