"""The policy for a finite horizon, where the optimal action depends on the time step."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from glie.core.errors import ConfigurationError, DataError, validate_integer
from glie.core.labels import Label
from glie.policies.policy import BasePolicy, Policy

if TYPE_CHECKING:
    import polars as pl


class TimedPolicy(BasePolicy):
    """A policy that depends on the time step. `policy(state, time)` returns an action.

    Args:
        policies: The policy of each time step, from 0 to `horizon - 1`.

    Raises:
        DataError: `policies` is empty, or they differ in their states or actions.
    """

    def __init__(self, policies: Sequence[Policy]) -> None:
        if not policies:
            raise DataError("A TimedPolicy needs a policy for at least one time step; got none.")
        self.states = policies[0].states
        self.actions = policies[0].actions
        for time, stage in enumerate(policies):
            if stage.states != self.states or stage.actions != self.actions:
                raise DataError(
                    f"policies[{time}] must have the same states and actions as policies[0]."
                )
        if len({stage.deterministic for stage in policies}) > 1:
            policies = [Policy(self.states, self.actions, stage.to_array()) for stage in policies]
        self.policies = list(policies)

    @property
    def horizon(self) -> int:
        """The number of time steps."""
        return len(self.policies)

    def at(self, time: int) -> Policy:
        """Return the policy of one time step.

        Args:
            time: The number of decisions already made.

        Returns:
            A stationary policy.

        Raises:
            ConfigurationError: `time` is not an integer from 0 to `horizon - 1`.
        """
        time = validate_integer("time", time, minimum=0)
        if time >= self.horizon:
            raise ConfigurationError(f"time must be from 0 to {self.horizon - 1}, not {time}.")
        return self.policies[time]

    def __call__(
        self,
        state: Label,
        time: int,
        rng: np.random.Generator | None = None,
        *,
        legal: object = None,
    ) -> Label:
        """Return `self.at(time)(state, rng, legal=legal)`."""
        return self.at(time)(state, rng, legal=legal)

    def probabilities(self, state: Label, time: int, *, legal: object = None) -> dict[Label, float]:
        """Return `self.at(time).probabilities(state, legal=legal)`."""
        return self.at(time).probabilities(state, legal=legal)

    def to_frame(self) -> "pl.DataFrame":
        """Return columns state, action, probability and time, for each positive probability."""
        from glie.policies.frames import create_policy_frame

        return create_policy_frame(self.policies, {}, timed=True)

    def get_identity(self) -> tuple[object, ...]:
        """Return what `compute_fingerprint` hashes. Saved runs depend on the values' order."""
        return self.states, self.actions, self.policies

    def __repr__(self) -> str:
        size = f"{len(self.states):,} states, {len(self.actions):,} actions"
        return f"<TimedPolicy: horizon {self.horizon:,}, {size}>"
