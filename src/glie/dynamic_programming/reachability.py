"""The states that some policy can reach, the traps among them, and the MDP restricted to them."""

import numpy as np

from glie.core.arrays import Array, Flags, Integers
from glie.dynamic_programming.chain import Chain, find_components
from glie.dynamic_programming.exact import create_uniform_table
from glie.dynamic_programming.model import Model
from glie.problems.tabular.mdp import MDP
from glie.problems.tabular.outcomes import Outcomes


def build_uniform_chain(mdp: MDP) -> Chain:
    """Return the uniform policy's chain, which has an edge wherever any action has one."""
    chain = Chain(Model(mdp))
    chain.set_policy(create_uniform_table(mdp))
    return chain


def list_reachable_states(chain: Chain, roots: Integers) -> Array:
    """Return the states reachable from `roots`, as a view that the next search overwrites."""
    find_components(chain, roots.astype(np.int32))
    return chain.order[: chain.reached_count]


def find_unreachable_states(mdp: MDP, roots: Integers) -> Flags:
    """Return an (S,) mask of the non-terminal states with actions that `roots` cannot reach."""
    is_unreachable: Flags = mdp.legal.any(axis=1) & ~mdp.terminal
    is_unreachable[list_reachable_states(build_uniform_chain(mdp), roots)] = False
    return is_unreachable


def has_trap(mdp: MDP) -> bool:
    """Return whether some reachable state can neither terminate nor reach every start state.

    That holds if a closed component, one with no termination or outgoing edge, lacks a start state.
    """
    chain = build_uniform_chain(mdp)
    chain.gamma = 1.0  # So that `exit_weight` is the probability of termination alone.
    starts = np.flatnonzero(mdp.start)
    states = list_reachable_states(chain, starts)
    states = states[np.argsort(chain.row_start[states])]  # The order in which rows are stored.
    components = chain.component[states]
    sources = np.repeat(components, chain.row_end[states] - chain.row_start[states])
    targets = chain.component[chain.target[: chain.entry_count]]
    is_closed = np.ones(chain.component_count, bool)
    is_closed[sources[sources != targets]] = False
    is_closed[components[chain.exit_weight[states] > 0]] = False
    start_counts = np.bincount(chain.component[starts], minlength=chain.component_count)
    return bool((start_counts[is_closed] < len(starts)).any())


def remove_actions(mdp: MDP, is_excluded: Flags) -> MDP:
    """Return a copy of `mdp` for the solver, in which the excluded states have no actions.

    It keeps the indices and the expected rewards, but not the start distribution.
    """
    outcomes = mdp.outcomes
    is_kept_pair = np.repeat(~is_excluded, len(mdp.actions))
    is_kept = is_kept_pair[outcomes.get_pair_indices()]
    kept_outcomes = Outcomes(
        np.append(0, (np.diff(outcomes.offsets) * is_kept_pair).cumsum()),
        outcomes.next_state[is_kept],
        outcomes.probability[is_kept],
        mdp.expected_reward * ~is_excluded[:, None],
        outcomes.terminated[is_kept],
        np.empty(0),
    )
    # The default start is uniform over non-terminal states, each of which must have an action.
    terminal = mdp.terminal | is_excluded | ~mdp.legal.any(axis=1)
    return MDP(
        mdp.states,
        mdp.actions,
        kept_outcomes,
        terminal,
        gamma=mdp.gamma,
        costs=mdp.costs,
        name=mdp.name,
    )
