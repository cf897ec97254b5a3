"""Random numbers for compiled code: Wang Yi's wyrand, seeded by SplitMix64's mixing function.

Its state is one 64-bit word, so a draw takes a few instructions and a kernel can reseed it.
"""

import math

import numpy as np

from glie.core.arrays import Floats
from glie.jit.intrinsics import mark_unlikely, multiply_and_fold
from glie.jit.saved_state import SavedState, StateReader
from glie.jit.structs import JitStruct

# The independent streams of one seed. The environment's draws are the same for every method.
ENVIRONMENT_STREAM = 1
AGENT_STREAM = 2
EVALUATION_STREAM = 3
PROBLEM_STREAM = 4

_WYRAND_INCREMENT = 0x2D358DCCAA6C78A5
_WYRAND_MASK = np.uint64(0x8BB84B93962EACC9)
_SPLITMIX_MULTIPLIER_1 = np.uint64(0xBF58476D1CE4E5B9)
_SPLITMIX_MULTIPLIER_2 = np.uint64(0x94D049BB133111EB)

# The ziggurat of Marsaglia and Tsang (2000): layers of equal area under the normal density.
_LAYER_COUNT = 256
_LAYER_AREA = 4.92867323399e-3
_TAIL_START = 3.6541528853610088


def _compute_density(x: float) -> float:
    """Return the unnormalized standard normal density."""
    return math.exp(-0.5 * x * x)


def _compute_layer_edges() -> Floats:
    edges = [_LAYER_AREA / _compute_density(_TAIL_START), _TAIL_START]
    while len(edges) < _LAYER_COUNT:
        height = _LAYER_AREA / edges[-1] + _compute_density(edges[-1])
        edges.append(math.sqrt(-2 * math.log(height)))
    return np.array([*edges, 0.0])


_LAYER_EDGES = _compute_layer_edges()
_LAYER_HEIGHTS = np.array([_compute_density(edge) for edge in _LAYER_EDGES])


def mix_bits(word: int) -> np.uint64:
    """Hash a 64-bit word with SplitMix64's mixing function."""
    bits = np.uint64(word)
    bits = (bits ^ (bits >> np.uint64(30))) * _SPLITMIX_MULTIPLIER_1
    bits = (bits ^ (bits >> np.uint64(27))) * _SPLITMIX_MULTIPLIER_2
    return bits ^ (bits >> np.uint64(31))


def scale_bits(random_bits: int, count: int) -> int:
    """Map 32 random bits to an integer in `range(count)`, without a division."""
    return (random_bits * count) >> 32


def rehash_bits(random_bits: int, index: int) -> int:
    """Derive 32 new random bits for each `index`."""
    word = np.uint64(((random_bits << 32) + index) * _WYRAND_INCREMENT)
    return np.int64(multiply_and_fold(word, word ^ _WYRAND_MASK) >> np.uint64(32))  # type: ignore[return-value]


class Rng(JitStruct):
    """One stream of random numbers. Draw from it only in compiled code."""

    def __init__(self, seed: int, stream: int) -> None:
        with np.errstate(over="ignore"):
            self.seed(seed, stream)

    def get_saved_state(self) -> SavedState:
        return {"state": self.state}

    def set_saved_state(self, reader: StateReader) -> None:
        self.state = reader.read_integer("state", -(2**63), 2**63)

    def seed(self, seed: int, stream: int) -> None:
        self.state = np.int64(mix_bits(mix_bits(seed) + np.uint64(stream)) >> np.uint64(1))  # type: ignore[arg-type, assignment]

    def draw_uint64(self) -> np.uint64:
        self.state += _WYRAND_INCREMENT
        return multiply_and_fold(np.uint64(self.state), np.uint64(self.state) ^ _WYRAND_MASK)

    def draw_uint32_pair(self) -> tuple[int, int]:
        """Return two independent 32-bit integers from one draw."""
        bits = self.draw_uint64()
        return np.int64(bits >> np.uint64(32)), np.int64(bits & np.uint64(0xFFFFFFFF))  # type: ignore[return-value]

    def below(self, count: int) -> int:
        """Return a uniform integer in `range(count)`."""
        return scale_bits(self.draw_uint32_pair()[0], count)

    def uniform(self) -> float:
        """Return a uniform float in [0, 1)."""
        return float(np.int64(self.draw_uint64() >> np.uint64(11))) * 2.0**-53

    def normal(self) -> float:
        """Return a standard normal variate."""
        while True:
            bits = self.draw_uint64()
            layer = bits & np.uint64(_LAYER_COUNT - 1)
            outer_edge = _LAYER_EDGES[layer]
            inner_edge = _LAYER_EDGES[layer + np.uint64(1)]
            x = float(np.int64(bits) >> 11) * 2.0**-52 * float(outer_edge)
            if not mark_unlikely(abs(x) >= inner_edge):
                return x
            if layer == 0:
                return math.copysign(self.draw_normal_tail(), x)
            bottom = _LAYER_HEIGHTS[layer]
            top = _LAYER_HEIGHTS[layer + np.uint64(1)]
            if bottom + self.uniform() * (top - bottom) < _compute_density(x):
                return x

    def draw_normal_tail(self) -> float:
        """Return a standard normal variate, conditional on exceeding `_TAIL_START`."""
        while True:
            excess = -math.log(1.0 - self.uniform()) / _TAIL_START
            if -2.0 * math.log(1.0 - self.uniform()) > excess * excess:
                return _TAIL_START + excess
