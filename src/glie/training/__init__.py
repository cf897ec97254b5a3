"""Runs a method on a problem, and builds the result.

`Trainer.run` calls `Runner.run_steps` in short time slices until the budget of its `RunConfig` is
spent, and calls its callbacks between slices. A runner steps one kind of problem. It gives the
transitions to a `LearnerState`, which holds the method and its value functions. A state index
converts the problem's states to the integers that methods use.

`glie.api` chooses the runner and the feature map. No module here tests the class of either.
"""
