"""Sweeps: the plan, its executors, the result store, and statistics over the runs."""
