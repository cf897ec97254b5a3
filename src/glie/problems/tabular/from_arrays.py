"""Build an MDP from transition and reward arrays, dense or sparse."""

import itertools
from collections.abc import Iterable, Sized
from typing import Any

import numpy as np

from glie.core.arrays import Array, Flags, Integers
from glie.core.errors import ConfigurationError, DataError
from glie.core.labels import Label
from glie.problems.tabular.builder import MAX_PAIRS, MDPBuilder, check_pair_count
from glie.problems.tabular.entries import Entries
from glie.problems.tabular.outcomes import BLOCK_SIZE
from glie.problems.tabular.terminal_rewards import (
    TerminalRewards,
    check_actionless_rewards,
    check_state_rewards,
)


def _is_sparse(matrix: object) -> bool:
    """Whether `matrix` is a SciPy sparse array, checked without importing SciPy."""
    return hasattr(matrix, "tocsr")


def _is_sparse_list(array_like: Any) -> bool:
    is_object_array = (
        isinstance(array_like, np.ndarray) and array_like.dtype == object and array_like.ndim == 1
    )
    return (is_object_array or isinstance(array_like, list | tuple)) and any(
        map(_is_sparse, array_like)
    )


def _to_real_array(array_like: Any, name: str) -> Array:
    if np.ma.is_masked(array_like):
        raise DataError(f"{name} has masked entries. Fill them, and use legal= instead.")
    try:
        array = np.asarray(
            array_like.tolist() if getattr(array_like, "dtype", None) == "O" else array_like
        )
        return array if array.dtype.kind in "biuf" else np.array(array.tolist(), np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must be a rectangular array of real numbers: {error}") from None


class _TransitionTensor:
    """An (S, A, S) array of numbers, backed by a dense array or by sparse matrices."""

    def __init__(self, array_like: Any, name: str, action_first: bool) -> None:
        self.dense: Array | None = None
        self.matrices: list[Any] = []
        """One (S*A, S) matrix, or one (S, S) matrix per action."""
        self.ndim = 3
        """2 if the input has one row for each pair, in which case its layout is unambiguous."""
        if _is_sparse(array_like):
            self.ndim = array_like.ndim
            if array_like.ndim == 3:
                array_like = _orient_axes(array_like, name, action_first)
                action_first = False
            if array_like.ndim != 2:
                array_like = array_like.reshape(-1, array_like.shape[-1])
            self.matrices = [array_like.tocsr()]
            pair_count, state_count = array_like.shape
            if action_first or not state_count or pair_count % state_count:
                raise DataError(
                    f"A sparse {name} must have shape (S*A, S), not {array_like.shape}, with no "
                    "action_first. That option takes a list of A matrices, each (S, S)."
                )
            self.shape = state_count, pair_count // state_count, state_count
        elif _is_sparse_list(array_like):
            from scipy.sparse import csr_array

            self.matrices = [
                csr_array(item if _is_sparse(item) else np.atleast_2d(_to_real_array(item, name)))
                for item in array_like
            ]
            state_count = self.matrices[0].shape[0]
            if not action_first or any(
                matrix.shape != (state_count, state_count) for matrix in self.matrices
            ):
                raise DataError(
                    f"As a list, {name} needs an (S, S) matrix per action, and action_first=True."
                )
            self.shape = state_count, len(array_like), state_count
        else:
            array_like = _to_real_array(array_like, name)
            self.ndim = array_like.ndim
            self.dense = _orient_axes(array_like, name, action_first)
            self.shape = self.dense.shape
        if any(matrix.dtype.kind == "c" for matrix in self.matrices):
            raise DataError(f"{name} has a complex dtype. It must be real.")

    def count_nonzero(self) -> int:
        if self.dense is None:
            return sum(matrix.nnz for matrix in self.matrices)
        return int(np.count_nonzero(self.dense))

    def get_rows(self, first: int, stop: int) -> Any:
        """Return a matrix with one row per pair, for the states in `range(first, stop)`."""
        state_count, action_count, _ = self.shape
        if self.dense is not None:
            return self.dense[first:stop].reshape(-1, state_count)
        if len(self.matrices) == 1:
            return self.matrices[0][first * action_count : stop * action_count]
        from scipy.sparse import vstack

        by_action = vstack([matrix[first:stop] for matrix in self.matrices], format="csr")
        return by_action[
            np.arange((stop - first) * action_count).reshape(action_count, -1).T.ravel()
        ]


def _orient_axes(array: Array, name: str, action_first: bool) -> Array:
    """Return a view with shape (S, A, S)."""
    shape = array.shape
    if array.ndim == 2 and not action_first and array.size and shape[0] % shape[1] == 0:
        return array.reshape(shape[1], -1, shape[1])
    state_axis = 1 if action_first else 0
    if array.ndim == 3 and 0 not in shape and shape[state_axis] == shape[2]:
        return array.transpose((1, 0, 2)) if action_first else array
    if action_first:
        raise DataError(f"With action_first, {name} must have shape (A, S, S), not {shape}.")
    hint = " For (A, S, S), pass action_first=True." if shape[1:2] == shape[2:] != () else ""
    raise DataError(f"{name} must have shape (S, A, S), not {shape}.{hint}")


def _parse_rewards(
    rewards: Any, shape: tuple[int, ...], action_first: bool
) -> "_TransitionTensor | Array":
    """Return the rewards as a per-outcome tensor, or as an (S, A) array."""
    state_count, action_count, _ = shape
    if _is_sparse(rewards) and rewards.shape != (state_count * action_count, state_count):
        rewards = (
            rewards.toarray() if np.prod(rewards.shape) <= state_count * action_count else rewards
        )
    if not (_is_sparse(rewards) or _is_sparse_list(rewards)):
        if rewards.shape in ((state_count, action_count), (state_count * action_count,)):
            return rewards.reshape(state_count, action_count)  # type: ignore[no-any-return]
        if rewards.shape in ((), (state_count,)):
            return np.broadcast_to(rewards.reshape(-1, 1), (state_count, action_count))
        full_shape = (action_count, state_count, state_count) if action_first else shape
        if rewards.shape not in (full_shape, (state_count * action_count, state_count)):
            raise DataError(
                f"R must have shape {state_count, action_count}, {full_shape} or {(state_count,)} "
                f"to match P, not {rewards.shape}."
            )
    tensor = _TransitionTensor(rewards, "R", action_first)
    if tensor.shape != shape:
        raise DataError(f"R is for (S, A) = {tensor.shape[:2]}, but P is for {shape[:2]}.")
    return tensor


def _parse_legal_mask(legal: object, shape: tuple[int, ...]) -> Flags:
    flags = np.broadcast_to(True, shape) if legal is None else _to_real_array(legal, "legal")
    if flags.shape != shape or not (flags.dtype == bool or np.isin(flags, (0, 1)).all()):
        raise ConfigurationError(
            f"legal must be a boolean array with shape (S, A) = {shape}; "
            f"got dtype {flags.dtype} and shape {flags.shape}."
        )
    return flags.astype(np.bool_, copy=False)


def _parse_labels(
    values: Iterable[Label] | None, expected_count: int, parameter: str
) -> Iterable[Label]:
    if values is None:
        return range(expected_count)
    labels = list(itertools.islice(values, expected_count + 1)) if np.iterable(values) else []
    if len(labels) != expected_count:
        raise ConfigurationError(
            f"P has {expected_count:,} {parameter}, "
            f"so {parameter}= must be a list of {expected_count:,} labels."
        )
    return values if isinstance(values, range) else labels


def _find_nonzero(matrix: Any) -> tuple[Array, Array, Array]:
    """Return the nonzero count of each row, then column indices and values in row-major order."""
    if isinstance(matrix, np.ndarray):
        is_nonzero = matrix != 0
        columns = np.broadcast_to(np.arange(matrix.shape[1], dtype=np.int32), matrix.shape)
        return (
            np.count_nonzero(is_nonzero, axis=1),
            columns[is_nonzero],
            matrix[is_nonzero].astype(float),
        )
    matrix.sort_indices()
    matrix.eliminate_zeros()
    return np.diff(matrix.indptr), matrix.indices, matrix.data.astype(float, copy=False)


def _check_layout(tensor: _TransitionTensor, name: str) -> None:
    """Reject a 3-D array that gives different models as (S, A, S) and as (A, S, S)."""
    state_count, action_count, _ = tensor.shape
    if tensor.ndim != 3 or state_count != action_count:
        return
    if tensor.dense is None:
        matrix = tensor.matrices[0]
        swapped_rows = np.arange(state_count**2).reshape(state_count, -1).T.ravel()
        is_symmetric = (matrix != matrix[swapped_rows]).nnz == 0
    else:
        is_symmetric = np.array_equal(tensor.dense, tensor.dense.swapaxes(0, 1), equal_nan=True)
    if not is_symmetric:
        raise ConfigurationError(
            f"{name} has shape {tensor.shape}, which fits both (S, A, S) and (A, S, S), and the "
            f"two are different models. Pass action_first=False for {name}[state, action, "
            f"next_state], or action_first=True for {name}[action, state, next_state]."
        )


def _parse_indices(values: object, name: str, row_count: int, limit: int) -> Integers:
    indices = _to_real_array(values, name)
    if indices.shape != (row_count,):
        raise DataError(
            f"{name} must have shape {(row_count,)}, one index for each row of P, "
            f"not {indices.shape}."
        )
    is_valid = (indices >= 0) & (indices < limit) & (indices == np.floor(indices))
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise DataError(
            f"{name}[{row}] is {indices[row]}. It must be an integer from 0 to {limit - 1:,}."
        )
    return indices.astype(np.int64)


def _expand_pair_form(
    transitions: Any, rewards: Any, s_indices: object, a_indices: object, action_count: int | None
) -> tuple[Any, Any, Flags]:
    """Convert one row for each legal pair to sparse (S*A, S) `P`, its `R`, and (S, A) `legal`."""
    from scipy.sparse import csr_array

    if s_indices is None or a_indices is None:
        raise ConfigurationError("Pass both s_indices and a_indices, or neither.")
    transitions = transitions if _is_sparse(transitions) else _to_real_array(transitions, "P")
    rewards = rewards if _is_sparse(rewards) else _to_real_array(rewards, "R")
    if transitions.ndim != 2 or 0 in transitions.shape:
        raise DataError(
            "With s_indices and a_indices, P must have shape (L, S), one row for each "
            f"state-action pair, not {transitions.shape}. The argument order is P, R."
        )
    row_count, state_count = transitions.shape
    if rewards.shape not in ((row_count,), transitions.shape):
        raise DataError(
            f"With s_indices and a_indices, R must have shape {(row_count,)} or "
            f"{transitions.shape} to match P, not {rewards.shape}."
        )
    states = _parse_indices(s_indices, "s_indices", row_count, state_count)
    actions = _parse_indices(a_indices, "a_indices", row_count, action_count or MAX_PAIRS)
    action_count = action_count or int(actions.max()) + 1
    check_pair_count(state_count, action_count)
    pair_count = state_count * action_count
    pairs = states * action_count + actions
    is_listed = np.zeros(pair_count, np.bool_)
    is_listed[pairs] = True
    if np.count_nonzero(is_listed) < row_count:
        first, second = np.flatnonzero(pairs == np.bincount(pairs).argmax())[:2]
        raise DataError(
            f"s_indices and a_indices list the pair ({states[first]}, {actions[first]}) in rows "
            f"{first} and {second}. List each pair once."
        )
    scatter = csr_array(
        (np.ones(row_count), (pairs, np.arange(row_count))), (pair_count, row_count)
    )
    rewards = scatter @ (rewards if rewards.ndim == 1 else csr_array(rewards))
    return scatter @ csr_array(transitions), rewards, is_listed.reshape(state_count, action_count)


def from_arrays(
    transitions: Any,
    rewards: Any,
    *,
    terminal: object,
    legal: object,
    states: Iterable[Label] | None,
    actions: Iterable[Label] | None,
    costs: bool,
    action_first: bool | None,
    s_indices: object,
    a_indices: object,
) -> MDPBuilder:
    is_listed = None
    if s_indices is not None or a_indices is not None:
        if action_first:
            raise ConfigurationError(
                "action_first=True does not apply with s_indices and a_indices."
            )
        action_count = len(actions) if isinstance(actions, Sized) else None
        transitions, rewards, is_listed = _expand_pair_form(
            transitions, rewards, s_indices, a_indices, action_count
        )
    transition_tensor = _TransitionTensor(transitions, "P", bool(action_first))
    state_count, action_count, _ = transition_tensor.shape
    if not (_is_sparse(rewards) or _is_sparse_list(rewards)):
        rewards = _to_real_array(rewards, "R")
    reward_shape = getattr(rewards, "shape", None)
    rewards = _parse_rewards(rewards, transition_tensor.shape, bool(action_first))
    if action_first is None and states is None and actions is None and transition_tensor.ndim == 3:
        _check_layout(transition_tensor, "P")
        if isinstance(rewards, _TransitionTensor):
            _check_layout(rewards, "R")
    legal = _parse_legal_mask(legal, (state_count, action_count))
    capacity = transition_tensor.count_nonzero() + (
        0 if terminal is None else state_count * action_count
    )
    labels = (
        _parse_labels(states, state_count, "states"),
        _parse_labels(actions, action_count, "actions"),
    )
    has_pair_rewards = not isinstance(rewards, _TransitionTensor)
    builder = MDPBuilder(
        *labels, capacity, terminal=terminal, costs=costs, has_pair_rewards=has_pair_rewards
    )
    if is_listed is not None:
        _check_states_have_pairs(is_listed, builder)
        legal = legal & is_listed
    if (
        is_listed is None
        and reward_shape == (state_count,)
        and not isinstance(rewards, _TransitionTensor)
    ):
        check_state_rewards(
            rewards[:, 0], builder.is_declared_terminal | ~legal.any(axis=1), builder
        )
    elif not isinstance(rewards, _TransitionTensor):
        check_actionless_rewards(rewards, legal, builder)
    cell_count = capacity if transition_tensor.dense is None else transition_tensor.dense.size
    block_length = max(1, BLOCK_SIZE * state_count // max(cell_count, 1))
    terminal_rewards = TerminalRewards(builder, legal)
    for first in range(0, state_count, block_length):
        entries = _extract_block(
            transition_tensor,
            rewards,
            legal,
            builder,
            first,
            min(first + block_length, state_count),
        )
        terminal_rewards.add_entries(entries)
        builder.add(entries)
    if reward_shape != ():  # A scalar is a reward for each step, so none is dropped.
        terminal_rewards.check_dropped()
    return builder


def _check_states_have_pairs(is_listed: Flags, builder: MDPBuilder) -> None:
    is_missing = ~is_listed.any(axis=1) & ~builder.is_declared_terminal
    if is_missing.any():
        raise DataError(
            f"s_indices has no pair for state {builder.states[is_missing.argmax()]!r}. "
            "Add one, or list the state in terminal=."
        )


def _extract_block(
    transitions: _TransitionTensor,
    rewards: "_TransitionTensor | Array",
    legal: Flags,
    builder: MDPBuilder,
    first: int,
    stop: int,
) -> Entries:
    """Return the outcomes of the legal pairs of the states in `range(first, stop)`."""
    action_count = transitions.shape[1]
    counts, next_state, probability = _find_nonzero(transitions.get_rows(first, stop))
    row: Array = np.arange(len(counts)).repeat(counts)
    is_legal = legal[first:stop].flatten()
    illegal_reward = np.inf if builder.costs else -np.inf
    reward: Array
    if isinstance(rewards, _TransitionTensor):
        matrix = rewards.get_rows(first, stop)
        reward = np.asarray(matrix[row, next_state] if len(row) else [], np.float64).ravel()
        is_legal[row[reward == illegal_reward]] = False
        if isinstance(matrix, np.ndarray):
            is_legal &= (matrix != illegal_reward).any(axis=1)
    else:
        pair_rewards = rewards[first:stop].astype(np.float64).ravel()
        is_legal &= pair_rewards != illegal_reward
        reward = pair_rewards.repeat(counts)
    has_no_action = legal[first:stop].any(axis=1) & ~is_legal.reshape(-1, action_count).any(axis=1)
    invalid_states = first + np.flatnonzero(
        has_no_action & ~builder.is_declared_terminal[first:stop]
    )
    if len(invalid_states):
        # Treating it as terminal would give it the value 0, which could be the highest value.
        state = invalid_states[0]
        raise DataError(
            f"In state {builder.states[state]!r}, R is {illegal_reward} for every action. Make one "
            "finite, or list the state in terminal=."
        )
    empty_pairs = np.flatnonzero(is_legal & (counts == 0))
    invalid_pairs = (
        first * action_count
        + empty_pairs[~builder.is_declared_terminal[first + empty_pairs // action_count]]
    )
    if len(invalid_pairs):
        raise DataError(
            f"In {builder.format_pair(invalid_pairs[0])}: the probabilities sum to 0. Fill them "
            "in, or exclude the pair with legal= or terminal=."
        )
    if len(empty_pairs):
        # A terminal state's rows stay legal. The builder fills in their one entry.
        insert_indices = row.searchsorted(empty_pairs)
        row, next_state, probability = (
            np.insert(column, insert_indices, empty_pairs)
            for column in (row, next_state, probability)
        )
        reward = np.insert(
            reward,
            insert_indices,
            0 if isinstance(rewards, _TransitionTensor) else pair_rewards[empty_pairs],
        )
    terminated = np.zeros(len(row), np.bool_)
    noise = np.zeros(len(row))
    entries = Entries(
        row + first * action_count, next_state, probability, reward, terminated, noise
    )
    return entries if is_legal.all() else entries.take(is_legal[row])
