"""The steps of an analysis, as plain functions from arrays to results."""
