"""Samples a table's transitions in constant time, with Walker's alias method."""

import numpy as np

from glie.core.arrays import Array, Flags, Floats, Integers
from glie.jit.kernel import kernel
from glie.jit.structs import JitStruct, take_snapshot
from glie.runtime.clock import NO_LIMIT
from glie.runtime.prefetch import Prefetcher
from glie.runtime.rng import Rng, scale_bits

_MAX_UINT32 = 2**32 - 1
_RAGGED = 0
"""The `width` of a table whose rows have different numbers of slots."""
_MAX_PADDING_RATIO = 1.5
_MAX_SLOTS_ALWAYS_PADDED = 2**14
# A slot stores both of its outcomes, so that selecting one needs no second memory access.
_SLOT_DTYPE = np.dtype(
    [("reward", "f8", 2), ("codes", "i8"), ("threshold", "u4"), ("alias", "u4")], align=True
)


class AliasTable(JitStruct):
    """One discrete distribution over outcomes per row. An outcome's code is
    `2 * next_state + terminated`.

    If it wastes little memory, every row is padded to `width` slots. That removes the load of an
    offset, whose latency matters because each step depends on the previous one.
    """

    _constant_attributes = ("is_noisy",)

    def __init__(
        self, offsets: Integers, codes: Array, probability: Floats, reward: Floats, noise: Floats
    ) -> None:
        row_count = len(offsets) - 1
        max_length = int(np.diff(offsets).max())
        max_slots = max(_MAX_PADDING_RATIO * len(codes), _MAX_SLOTS_ALWAYS_PADDED)
        is_padded = row_count * max_length <= max_slots
        self.width = max_length if is_padded else _RAGGED
        self.offsets = (offsets[:0] if is_padded else offsets).view(np.uint64)
        self.slots = np.zeros(row_count * max_length if is_padded else len(codes), _SLOT_DTYPE)
        self.is_noisy = len(noise) > 0
        self.noise = np.zeros((len(self.slots) if self.is_noisy else 0, 2))
        mass = np.empty(max_length)
        worklist = np.empty(max_length, np.int64)
        _fill_table(self, offsets, codes, probability, reward, noise, mass, worklist)

    def get_slot_range(self, row: int) -> tuple[int, int]:
        """Return the index of a row's first slot, and its slot count."""
        if self.width != _RAGGED:
            return row * self.width, self.width
        start = np.int64(self.offsets[np.uint64(row)])
        return start, np.int64(self.offsets[np.uint64(row + 1)]) - start  # type: ignore[return-value]

    def sample(self, row: int, rng: Rng) -> tuple[int, float, bool]:
        """Sample (next_state, reward, terminated). Side 0 of a slot is its own, and 1 its alias."""
        if self.width == 1:
            index = np.uint64(row)
            side = 0
        else:
            start, count = self.get_slot_range(row)
            high, low = rng.draw_uint32_pair()
            index = np.uint64(start + scale_bits(high, count))
            side = int(low >= self.slots[index]["threshold"])
        code = (self.slots[index]["codes"] >> (32 * side)) & _MAX_UINT32
        reward = self.slots[index]["reward"][np.uint64(side)]
        if self.is_noisy:
            reward += self.noise[index, np.uint64(side)] * rng.normal()
        return code >> 1, reward, (code & 1) == 1

    def assign_aliases(self, start: int, count: int, mass: Floats, worklist: Integers) -> None:
        """Vose's algorithm: give each slot with `mass` below 1 an alias with `mass` of at least 1.

        `worklist` holds the small slots at its front, and the large slots at its back.
        """
        small_end = 0
        large_start = count
        for index in range(count):
            slot = self.slots[start + index]
            slot["threshold"] = _MAX_UINT32
            slot["alias"] = index
            if mass[index] < 1:
                worklist[small_end] = index
                small_end += 1
            else:
                large_start -= 1
                worklist[large_start] = index
        while small_end > 0 and large_start < count:
            small = worklist[small_end - 1]
            large = worklist[large_start]
            slot = self.slots[start + small]
            slot["threshold"] = max(mass[small], 0.0) * _MAX_UINT32
            slot["alias"] = large
            mass[large] -= 1 - mass[small]
            if mass[large] < 1:
                worklist[small_end - 1] = large
                large_start += 1
            else:
                small_end -= 1


@kernel
def _fill_table(
    table: AliasTable,
    offsets: Integers,
    codes: Array,
    probability: Floats,
    reward: Floats,
    noise: Floats,
    mass: Floats,
    worklist: Integers,
) -> None:
    for row in range(len(offsets) - 1):
        first = offsets[row]
        last = offsets[row + 1] - 1
        if first > last:
            continue
        start, count = table.get_slot_range(row)
        for index in range(count):
            mass[index] = probability[first + index] * count if first + index <= last else 0.0
        table.assign_aliases(start, count, mass, worklist)
        for index in range(count):
            slot = table.slots[start + index]
            for side in range(2):
                outcome = min(first + (slot["alias"] if side else index), last)
                slot["reward"][side] = reward[outcome]
                slot["codes"] |= np.int64(codes[outcome]) << (32 * side)
                if table.is_noisy:
                    table.noise[start + index, side] = noise[outcome]


class TransitionSampler(JitStruct):
    """The alias tables of an MDP. It has no generator, so environments and models can share it.

    The row of a state-action pair is `state * action_count + action`.
    """

    def __init__(
        self,
        offsets: Integers,
        next_state: Integers,
        probability: Floats,
        reward: Floats,
        terminated: Flags,
        noise: Floats,
        start: Floats,
    ) -> None:
        self.action_count = (len(offsets) - 1) // len(start)
        start_states = np.flatnonzero(start).astype(np.uint32)
        self.initial_states = AliasTable(
            offsets=np.array([0, len(start_states)]),
            codes=start_states * np.uint32(2),
            probability=start[start_states],
            reward=np.zeros(len(start_states)),
            noise=noise[:0],
        )
        codes = next_state.astype(np.uint32) * np.uint32(2) + terminated
        self.transitions = AliasTable(offsets, codes, probability, reward, noise)

    def sample_initial_state(self, rng: Rng) -> int:
        return self.initial_states.sample(0, rng)[0]

    def step(self, state: int, action: int, rng: Rng) -> tuple[int, float, bool]:
        return self.transitions.sample(state * self.action_count + action, rng)


class TabularEnvironment(JitStruct):
    """The `CompiledEnvironment` of an MDP."""

    def __init__(self, sampler: TransitionSampler, rng: Rng, time_limit: int | None) -> None:
        self.sampler = sampler
        self.rng = rng
        self.time_limit = time_limit or NO_LIMIT
        self.prefetcher = Prefetcher()

    def enable_prefetching(self, learner: JitStruct, state_count: int) -> None:
        """Prefetch each next state's rows of the sampler and of `learner`'s tables."""
        table = self.sampler.transitions
        rows = table.offsets[:-1] if table.width == _RAGGED else table.slots
        arrays = [rows.reshape(state_count, -1), *take_snapshot(learner).values()]
        self.prefetcher = Prefetcher(arrays, state_count)

    def reset(self) -> int:
        return self.sampler.sample_initial_state(self.rng)

    def step(self, state: int, action: int) -> tuple[int, float, bool]:
        outcome = self.sampler.step(state, action, self.rng)
        self.prefetcher.prefetch_rows(outcome[0])
        return outcome
