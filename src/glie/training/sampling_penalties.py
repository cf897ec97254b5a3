"""Penalties that keep policy iteration from exploiting an empirical MDP's sampling error.

They edit the evaluator's model, in which the first entry of each row is the termination.
"""

import math

import numpy as np

from glie.dynamic_programming.evaluator import PolicyEvaluator
from glie.dynamic_programming.model import Model
from glie.jit.kernel import kernel
from glie.methods.count_model import CountModel
from glie.methods.dyna_exploration import MANY_ACTIONS

_SIGNIFICANT_ERRORS = 4
"""The standard errors by which a cycle's mean reward must exceed 0."""
_SELECTION_BIAS_FACTOR = 1.5
"""Above 1, since the variances come from values that the same bias has flattened."""


def _compute_reward_variance(experience: CountModel, state: int, action: int) -> float:
    pair = experience.pairs[state, action]
    if pair["count"] < 2 or pair["reward_square_sum"] == np.inf:
        return 0.0
    mean = pair["reward_sum"] / pair["count"]
    return float(max(pair["reward_square_sum"] / pair["count"] - mean * mean, 0.0))


def _compute_next_value_variance(evaluator: PolicyEvaluator, state: int, action: int) -> float:
    """The variance of V(S′), with 0 for a termination."""
    model = evaluator.model
    mean = 0.0
    for entry in model.get_entries(state, action):
        if not model.terminated[entry]:
            mean += model.probability[entry] * evaluator.values[model.next_state[entry]]
    variance = 0.0
    for entry in model.get_entries(state, action):
        value = 0.0 if model.terminated[entry] else evaluator.values[model.next_state[entry]]
        variance += model.probability[entry] * (value - mean) * (value - mean)
    return variance


def _can_terminate(model: Model, state: int, action: int) -> bool:
    """The pair must have a row."""
    return bool(model.probability[model.offsets[state * model.reward.shape[1] + action]] > 0)


def _is_closed(evaluator: PolicyEvaluator, component: int) -> bool:
    """Whether the policy can neither terminate in a component of its chain nor leave it."""
    chain = evaluator.chain
    for index in range(chain.offsets[component], chain.offsets[component + 1]):
        state = int(np.int64(chain.order[index]))
        if chain.actions[state] < 0 or _can_terminate(evaluator.model, state, chain.actions[state]):
            return False
        for entry in chain.get_entries(state):
            if chain.component[chain.target[entry]] != component:
                return False
    return True


def _compute_reward_error(experience: CountModel, state: int, action: int) -> float:
    """The standard error of the mean reward, or 0 if no reward was negative."""
    pair = experience.pairs[state, action]
    if not pair["has_negative_reward"] or pair["count"] < 2:
        return 0.0
    return math.sqrt(_compute_reward_variance(experience, state, action) / pair["count"])


@kernel
def penalize_noisy_cycles(experience: CountModel, evaluator: PolicyEvaluator) -> bool:
    """Remove the gain of the policy's cycles where it is positive but not significant.

    The horizon multiplies a cycle's sampling error, so a mean reward of 0 could beat every exit.
    A cycle that never had a negative reward certainly gains. States are weighted equally.
    Returns whether a reward changed.
    """
    model = evaluator.model
    chain = evaluator.chain
    has_changed = False
    error_multiple = 0.0
    for component in range(chain.component_count):
        if not _is_closed(evaluator, component):
            continue
        states = chain.order[chain.offsets[component] : chain.offsets[component + 1]]
        has_negative_reward = False
        total_gain = 0.0
        total_variance = 0.0
        total_reward_error = 0.0
        for index in range(len(states)):
            state = int(np.int64(states[index]))
            action = chain.actions[state]
            pair = experience.pairs[state, action]
            has_negative_reward |= pair["has_negative_reward"]
            total_gain += (1 - model.gamma) * evaluator.values[state]
            variance = _compute_target_variance(experience, evaluator, state, action)
            total_variance += variance / pair["count"]
            total_reward_error += _compute_reward_error(experience, state, action)
        if has_negative_reward and 0 < total_gain < _SIGNIFICANT_ERRORS * math.sqrt(total_variance):
            has_changed = True
            if total_reward_error > 0:
                error_multiple = max(error_multiple, total_gain / total_reward_error)
            for index in range(len(states)):
                state = int(np.int64(states[index]))
                model.reward[state, chain.actions[state]] -= 2 * total_gain / len(states)
    if error_multiple > 0:
        # Other cycles are as noisy, and an iteration for each would exceed the limit.
        error_multiple = min(error_multiple, _SIGNIFICANT_ERRORS)
        for state in range(model.reward.shape[0]):
            for action in range(model.reward.shape[1]):
                error = _compute_reward_error(experience, state, action)
                if error > 0 and not _can_terminate(model, state, action):
                    model.reward[state, action] -= error_multiple * error
    return has_changed


def _compute_target_variance(
    experience: CountModel, evaluator: PolicyEvaluator, state: int, action: int
) -> float:
    """The variance of R + V(S′), if the two are independent."""
    reward_variance = _compute_reward_variance(experience, state, action)
    return reward_variance + _compute_next_value_variance(evaluator, state, action)


@kernel
def penalize_selection_bias(experience: CountModel, evaluator: PolicyEvaluator) -> bool:
    """Lower each action's value by a multiple of its standard error, in states with many actions.

    The best of m estimates exceeds its true value by up to √(2 ln m) standard errors. A positive
    value is scaled by a probability of termination, so it stays above a zero-reward cycle.
    Returns whether the model changed.
    """
    model = evaluator.model
    has_changed = False
    for state in range(model.reward.shape[0]):
        tried_count = 0
        for action in range(model.reward.shape[1]):
            if experience.pairs[state, action]["count"] > 0:
                tried_count += 1
        if tried_count <= MANY_ACTIONS:
            continue
        error_multiple = _SELECTION_BIAS_FACTOR * math.sqrt(2 * math.log(tried_count))
        for action in range(model.reward.shape[1]):
            sample_count = experience.pairs[state, action]["count"]
            if sample_count <= 0:
                continue
            variance = _compute_target_variance(experience, evaluator, state, action)
            if not 0 < variance < np.inf:
                continue
            has_changed = True
            penalty = error_multiple * math.sqrt(variance / sample_count)
            q = model.compute_q(state, action, evaluator.values)
            if q <= 0:
                model.reward[state, action] -= penalty
                continue
            factor = q / (q + penalty)
            model.reward[state, action] *= factor
            for entry in model.get_entries(state, action):
                model.probability[entry] *= factor
            model.probability[model.offsets[state * model.reward.shape[1] + action]] += 1 - factor
    return has_changed
