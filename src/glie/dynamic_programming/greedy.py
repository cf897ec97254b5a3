"""The greedy policy of a Q table, adjusted at γ = 1 to leave suboptimal cycles."""

import numpy as np

from glie.core.arrays import Array, Floats
from glie.core.errors import DataError
from glie.core.labels import Labels
from glie.dynamic_programming.evaluator import PolicyEvaluator, find_recurrent_states
from glie.dynamic_programming.exact import get_evaluator
from glie.dynamic_programming.proper_policies import NO_SUCCESSOR, run_backward_search
from glie.jit.kernel import kernel
from glie.policies.policy import NO_ACTION
from glie.problems.tabular.mdp import MDP
from glie.problems.tabular.outcomes import Outcomes


def create_evaluator(shape: tuple[int, ...], capacity: int) -> PolicyEvaluator:
    """Return an evaluator at γ = 1 on an unfilled (S, A) model with `capacity` entries."""
    reward = np.zeros(shape)
    outcomes = Outcomes(
        offsets=np.arange(reward.size + 1),
        next_state=np.empty(capacity, np.int32),
        probability=np.empty(capacity),
        payoffs=reward,
        terminated=np.ones(capacity, bool),
        noise=np.empty(0),
    )
    states = Labels(range(shape[0]), "state")
    actions = Labels(range(shape[1]), "action")
    mdp = MDP(states, actions, outcomes, np.zeros(shape[0], bool), gamma=1)
    return PolicyEvaluator(mdp, reward)


@kernel
def fill_argmax(reward: Floats, q: Floats, actions: Array) -> None:
    """Fill `actions` with the first maximum of `q` among the actions whose `reward` is not −inf."""
    for state in range(len(actions)):
        best_action = NO_ACTION
        best_q = -np.inf
        for action in range(reward.shape[1]):
            if reward[state, action] > -np.inf and (q[state, action] > best_q or best_action < 0):
                best_action = action
                best_q = q[state, action]
        actions[state] = best_action


@kernel
def _fill_regrets(evaluator: PolicyEvaluator, q: Floats) -> bool:
    """Fill the regrets of each action and of staying on each cycle. Return False if no cycle."""
    search = evaluator.proper_search
    actions = evaluator.chain.actions
    scale = 1e-300
    has_cycle = False
    for state in range(len(actions)):
        if actions[state] >= 0 and abs(q[state, actions[state]]) < np.inf:
            scale = max(scale, abs(q[state, actions[state]]))
            has_cycle |= evaluator.is_recurrent[state]
    if not has_cycle:
        return False
    for state in range(len(actions)):
        best_q = q[state, max(actions[state], 0)]
        # The 1e-12 makes an exit with zero regret better than staying.
        stay_regret = (best_q - evaluator.values[state]) / scale + 1e-12
        search.stay_regret[state] = stay_regret if evaluator.is_recurrent[state] else np.inf
        if search.stay_regret[state] < 0 or actions[state] < 0:
            search.stay_regret[state] = -1
        for action in range(q.shape[1]):
            is_legal = evaluator.model.reward[state, action] > -np.inf
            regret = (best_q - q[state, action]) / scale if is_legal else np.inf
            search.regret[state, action] = regret
    return True


@kernel
def _apply_exit_paths(evaluator: PolicyEvaluator) -> None:
    """Change the actions of only those states that are on a path out of a cycle."""
    search = evaluator.proper_search
    for origin in range(len(search.successor)):
        state = origin if evaluator.is_recurrent[origin] else NO_SUCCESSOR
        while state >= 0 and search.successor[state] != NO_SUCCESSOR:
            evaluator.chain.actions[state] = search.action[state]
            next_state = search.successor[state]
            search.successor[state] = NO_SUCCESSOR
            state = next_state


def break_cycles(evaluator: PolicyEvaluator, q: Floats) -> bool:
    """Redirect `chain.actions` out of cycles worth less than `q`. Return False if no cycle."""
    if evaluator.model.gamma < 1:
        return False
    find_recurrent_states(evaluator)
    has_cycle = _fill_regrets(evaluator, q)
    if has_cycle:
        run_backward_search(evaluator.proper_search)
        _apply_exit_paths(evaluator)
    return has_cycle


def compute_greedy_actions(mdp: MDP, q: Floats) -> Array:
    """Return (S,) int32: the first best legal action, or `NO_ACTION` in a state that has none.

    At γ = 1, actions that form a cycle worth less than `q` are changed to leave it with minimum
    regret. That reads the MDP's transitions, so it must not choose the policy of a learner that
    only samples them.
    """
    if q.shape != mdp.legal.shape:
        raise DataError(f"q must have shape {mdp.legal.shape}; got {q.shape}.")
    evaluator = get_evaluator(mdp)
    evaluator.chain.set_policy(evaluator.chain.actions)
    q = np.ascontiguousarray(q, np.float64)
    fill_argmax(evaluator.model.reward, q, evaluator.chain.actions)
    break_cycles(evaluator, q)
    return evaluator.chain.actions.copy()
