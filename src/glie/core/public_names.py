"""The names that the root package exports, for the layers that may not import it."""

PUBLIC_NAMES: set[str] = set()
"""Filled by `glie/__init__.py`, which runs before any other module of the package."""
