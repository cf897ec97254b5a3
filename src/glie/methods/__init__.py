"""Learning rules, one family in each module, and their exploration, schedules and traces.

`method` has the base classes. Section numbers refer to Sutton and Barto, Reinforcement Learning:
An Introduction, 2nd edition. `x ⇐ y` means `x ← x + α(y − x)`.
"""
