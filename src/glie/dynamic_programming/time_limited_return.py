"""The expected undiscounted return within a time limit of any length."""

import numpy as np

from glie.core.arrays import Floats
from glie.core.errors import logger
from glie.dynamic_programming.chain import OPERATIONS_PER_SLICE, Chain, find_components
from glie.dynamic_programming.evaluator import PolicyEvaluator
from glie.jit.kernel import kernel
from glie.jit.structs import JitStruct

_MAX_DENSE_STATES = 3000
_MAX_OPERATIONS = 3e10


class _ForwardPass(JitStruct):
    """The state distribution and the expected return so far, with `remaining_steps` to go."""

    def __init__(self, chain: Chain, start: Floats, limit: int) -> None:
        self.chain = chain
        self.remaining_steps = limit
        self.states = chain.order[: chain.reached_count]
        self.distribution = start.copy()
        self.next_distribution = np.zeros(len(start))
        self.total_return = 0.0
        # Cycle detection (Brent, 1980) compares the distribution with a periodic snapshot.
        self.snapshot = start.copy()
        self.period_return = 0.0
        self.period = 0
        self.max_period = 1


@kernel
def _propagate_distribution(forward: _ForwardPass, max_steps: int) -> None:
    """Run up to `max_steps` steps. Once the distribution repeats, skip all whole periods."""
    chain = forward.chain
    while forward.remaining_steps > 0 and max_steps > 0:
        reward = 0.0
        for state in forward.states:
            mass = forward.distribution[state]
            self_weight = 1 - chain.exit_weight[state]
            if mass > 1e-200:
                reward += mass * chain.reward[state]
                for entry in chain.get_entries(state):
                    forward.next_distribution[chain.target[entry]] += mass * chain.weight[entry]
                    self_weight -= chain.weight[entry]
                forward.next_distribution[state] += mass * self_weight
        distance = 0.0
        total_mass = 0.0
        for state in forward.states:
            forward.distribution[state] = forward.next_distribution[state]
            forward.next_distribution[state] = 0
            distance += abs(forward.distribution[state] - forward.snapshot[state])
            total_mass += forward.distribution[state]
        forward.total_return += reward
        forward.period_return += reward
        forward.remaining_steps -= 1
        forward.period += 1
        max_steps -= 1
        has_terminated = total_mass < 1e-40
        if distance <= 1e-14 * total_mass or has_terminated:
            if not has_terminated:
                period_count = forward.remaining_steps // forward.period
                forward.total_return += period_count * forward.period_return
            forward.remaining_steps %= forward.period
        if forward.period == forward.max_period:
            forward.max_period = 2 * forward.period
            forward.period = 0
            forward.period_return = 0.0
            for state in forward.states:
                forward.snapshot[state] = forward.distribution[state]


def _compute_remainder_by_squaring(forward: _ForwardPass) -> float:
    """Return the expected return of the remaining steps, by repeated squaring of a dense matrix."""
    chain = forward.chain
    states = forward.states
    row_of_state = np.zeros(len(forward.distribution), np.int64)
    row_of_state[states] = np.arange(len(states))
    transitions = np.zeros((len(states) + 1, len(states) + 1))  # The last state is terminal.
    for row, state in zip(transitions, states, strict=False):
        entries = slice(chain.row_start[state], chain.row_end[state])
        np.add.at(row, row_of_state[chain.target[entries]], chain.weight[entries])
        row[-1] = chain.exit_weight[state]
    transitions += np.diag(np.maximum(1 - transitions.sum(axis=1), 0))
    distribution = np.append(forward.distribution[states], 0)
    reward = np.append(chain.reward[states], 0)
    total_return = 0.0
    for bit in reversed(f"{forward.remaining_steps:b}"):
        if bit == "1":
            total_return += distribution @ reward
            distribution = distribution @ transitions
        reward += transitions @ reward
        transitions = transitions @ transitions
        transitions[transitions < 1e-100] = 0
        transitions /= transitions.sum(axis=1, keepdims=True)
    return float(total_return)


def compute_expected_return(evaluator: PolicyEvaluator, limit: int) -> float | None:
    """Return the `limit`-step return of the policy in `evaluator.chain`, or None if too costly."""
    chain = evaluator.chain
    chain.gamma = 1.0
    try:
        find_components(chain, evaluator.start_states)
    finally:
        chain.gamma = evaluator.model.gamma
    chain.reward[evaluator.is_terminal] = 0
    forward = _ForwardPass(chain, evaluator.start_distribution, limit)
    state_count = len(forward.states)
    step_cost = 3 * state_count + chain.entry_count
    can_square = state_count <= _MAX_DENSE_STATES
    squaring_cost = state_count**3 * int(limit).bit_length() / 20 if can_square else np.inf
    slice_count = 1 + int(min(squaring_cost, _MAX_OPERATIONS) // OPERATIONS_PER_SLICE)
    steps_per_slice = 1 + int(min(OPERATIONS_PER_SLICE, squaring_cost + 1e6)) // step_cost
    for _ in range(slice_count):
        _propagate_distribution(forward, steps_per_slice)
        if forward.remaining_steps == 0:
            return forward.total_return
    if not can_square:
        logger.warning(
            f"limited_return is omitted: time_limit={limit:,} is too costly to evaluate on "
            f"{state_count:,} slowly mixing states. Use a smaller time_limit."
        )
        return None
    return forward.total_return + _compute_remainder_by_squaring(forward)
