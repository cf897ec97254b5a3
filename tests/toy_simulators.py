"""Simulators that several tests share, since each one costs a compile."""

import glie

TOP_RUNG = 6


def step_ladder(state, action, rng):
    """Climb up to `action` rungs at a cost. A slip returns to 0, and `TOP_RUNG` has reward 10."""
    rung, tired = state
    if rng.random() < (0.1 * action if tired else 0.02):
        return (0, False), -1.0, False
    rung += rng.integers(action + 1)
    return (rung, action > 1), 10.0 if rung >= TOP_RUNG else -0.2 * action, rung >= TOP_RUNG


def get_ladder_outcomes(state, action):
    rung, tired = state
    slip = 0.1 * action if tired else 0.02
    yield slip, (0, False), -1.0, False
    for next_rung in range(rung, rung + action + 1):
        reward = 10.0 if next_rung >= TOP_RUNG else -0.2 * action
        yield (1 - slip) / (action + 1), (next_rung, action > 1), reward, next_rung >= TOP_RUNG


def get_ladder_actions(state):
    return range(min(3, TOP_RUNG - state[0]) + 1)


def create_ladder(**settings):
    defaults = {"start": (0, False), "actions": get_ladder_actions, "gamma": 0.9}
    return glie.Simulator(step_ladder, **defaults | settings)


def create_ladder_mdp(**settings):
    defaults = {"start": (0, False), "actions": get_ladder_actions, "gamma": 0.9}
    return glie.MDP.from_function(get_ladder_outcomes, **defaults | settings)


def step_open_ended(state, action, rng):
    large_state = rng.integers(10**6), rng.integers(10**6)
    small_state = rng.integers(40), rng.integers(40)
    return (
        large_state if state[0] >= 100 else small_state,
        rng.normal() + action % 3,
        rng.random() < 0.05,
    )


def sample_open_ended_start(rng):
    return rng.integers(40), 0


def get_open_ended_actions(state):
    """A few rare states each have one additional action."""
    return [0, 1, 100 + state[0]] if state[1] == 39 and state[0] < 40 else [1, 0]


def create_open_ended_simulator(**settings):
    """New states and actions keep appearing. From (100, 0) there are 10^12 reachable states."""
    defaults = {
        "start": sample_open_ended_start,
        "actions": get_open_ended_actions,
        "gamma": 0.9,
        "time_limit": 30,
    }
    return glie.Simulator(step_open_ended, **defaults | settings)
