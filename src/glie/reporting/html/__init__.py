"""A result as HTML, for `glie show --out x.html` and for notebooks."""
