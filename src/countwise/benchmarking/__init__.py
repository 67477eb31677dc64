"""The three benchmarks of Ahlmann-Eltze and Huber (2023), over any grid of methods and data."""
