"""Convert a target policy, in any accepted form, to a table over a log's states and actions."""

import numbers
import os
from collections.abc import Sequence

import numpy as np

from glie.core.arrays import Floats
from glie.core.errors import ConfigurationError, DataError
from glie.core.labels import Labels
from glie.offline.model import PolicyChain
from glie.offline.sample import PartitionedLog
from glie.policies.alignment import create_unknown_label_error
from glie.policies.conversion import resolve_stationary_policy, to_policy
from glie.policies.policy import Policy
from glie.policies.rows import create_policy_from_choices


def to_policy_list(source: object) -> list[object]:
    """Interpret a list as several policies, unless it holds one policy's numbers."""
    if not isinstance(source, list | tuple):
        return [source]
    if not source:
        raise ConfigurationError(f"policy must list at least one policy; got {source!r}.")
    first = source[0][0] if isinstance(source[0], list | tuple) and source[0] else source[0]
    return [source] if isinstance(first, numbers.Real) else list(source)


def get_policy_names(policies: Sequence[object]) -> list[str]:
    return [
        os.fspath(policy) if isinstance(policy, str | os.PathLike) else f"policy {number}"
        for number, policy in enumerate(policies, 1)
    ]


def build_target_table(source: object, sample: PartitionedLog) -> Floats:
    """Return (S, A) probabilities. Mass on actions that are not in the log is dropped.

    The policy may have states that the log lacks, and may omit those that it never reaches.
    """
    log = sample.log
    model = sample.model
    policy = _to_labeled_policy(resolve_stationary_policy(source, log.actions), sample)
    rows = policy.states.locate(log.states)
    columns = log.actions.locate(policy.actions)
    probabilities = np.zeros((len(log.states), len(policy.actions)))
    is_listed = rows >= 0
    probabilities[is_listed] = Policy(
        log.states, policy.actions, policy.table[rows[is_listed]]
    ).to_array()
    if policy.fallback is not None:
        if len(policy.states) and not is_listed.any():
            raise create_unknown_label_error(policy.states[0], log.states)
        probabilities[~is_listed, policy.fallback] = 1
    if not (columns >= 0).any():
        _check_action_types(policy.actions, log.actions)
    table = np.zeros(log.shape)
    for column in np.flatnonzero(columns >= 0):
        table[:, columns[column]] += probabilities[:, column]
    is_omitted = ~probabilities.any(axis=1) & (model.visits > 0)
    if is_omitted.any():
        is_reached = (
            PolicyChain(model, table, min(log.gamma, 0.9999), sample.start).support_exits > 0
        )
        if (is_omitted & is_reached).any():
            state = np.argmax(is_omitted & is_reached)
            raise DataError(
                f"The policy has no action for state {log.states[state]!r}, which it reaches in "
                f"{log.name}. Its states are {policy.states}. Add the missing ones."
            )
        table[is_omitted] = model.behaviour[is_omitted]
    return table


def _check_action_types(policy_actions: Labels, logged_actions: Labels) -> None:
    """Raise if the label types differ. An unlogged action of the same type is only unsupported."""
    if not set(map(type, policy_actions)) & set(map(type, logged_actions)):
        raise DataError(
            f"The policy's actions are {policy_actions}, but the log's are {logged_actions}. "
            "Is the policy for another problem?"
        )


def _to_labeled_policy(source: object, sample: PartitionedLog) -> Policy:
    log = sample.log
    if isinstance(source, Policy):
        return source
    if callable(source):
        states = Labels(
            [log.states[index] for index in np.flatnonzero(sample.model.visits)], "state"
        )
        return create_policy_from_choices(states, map(source, states), log.actions)
    states = log.states
    actions = log.actions
    if isinstance(source, np.ndarray) and source.ndim in (1, 2):
        # A log may lack some of a problem's numbered states, so numbers index an array directly.
        states = _extend_integer_labels(states, len(source))
        if source.ndim == 2:
            actions = _extend_integer_labels(actions, source.shape[1])
        elif source.dtype.kind in "iu" and set(map(type, actions)) == {int}:
            used, table = np.unique(source, return_inverse=True)
            if len(source) == len(states):
                return Policy(states, Labels(used.tolist(), "action"), table)
    return to_policy(source, states, actions)


def _extend_integer_labels(labels: Labels, count: int) -> Labels:
    are_indices = all(type(label) is int and 0 <= label < count for label in labels)
    return Labels(range(count), labels.kind) if are_indices else labels
