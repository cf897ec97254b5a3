"""Gridworlds defined by text maps."""
