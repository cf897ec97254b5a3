"""What a run does besides learning.

`Callback` subclasses run in Python between time slices. `BestPolicyTracker` must see every step,
so it is compiled, and wraps the update rule.
"""
