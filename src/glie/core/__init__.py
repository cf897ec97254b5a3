"""Protocols, spaces, labels, validation and errors. It imports no other glie package."""
