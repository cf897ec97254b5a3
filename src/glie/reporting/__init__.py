"""Presentation of results.

`result_view` is the entry point for a result of any type. It provides a summary, from `summaries`,
and a `StateView` of the per-state data, which `policy_tables` and `plots` both read. Summaries and
tables are sequences of format-independent `blocks`, which are rendered for a terminal or as HTML.
"""
