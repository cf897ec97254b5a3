"""The compiler layer: the only package that imports Numba, on first use."""
