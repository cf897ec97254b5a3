"""The identity of a policy, as part of the fingerprint of a user's function that reads it."""

import pickle

import numpy as np
import pytest

import glie
from glie.core.labels import Labels
from glie.features.tiling import Tiling
from glie.jit.fingerprint import compute_fingerprint

STATES = Labels(["a", "b"], "state")
ACTIONS = Labels(["left", "right"], "action")


def create_table_policy(variant):
    return glie.Policy(STATES, ACTIONS, np.array([0, variant], np.int32), fallback=1)


def create_timed_policy(variant):
    return glie.TimedPolicy([create_table_policy(0), create_table_policy(variant)])


def create_tile_policy(variant):
    tiling = Tiling.from_layout(np.array([[0.0, 1.0]]), np.array([[2]]), np.zeros((1, 1)), 4)
    return glie.TilePolicy(tiling, np.array([[1.0, 0], [0, variant]]), ACTIONS)


def fingerprint_closure(policy):
    return compute_fingerprint(lambda state: policy(state))


@pytest.mark.parametrize(
    "create_policy", [create_table_policy, create_timed_policy, create_tile_policy]
)
def test_identity_depends_only_on_contents(tmp_path, create_policy):
    policy = create_policy(0)
    expected = fingerprint_closure(policy)
    assert fingerprint_closure(create_policy(1)) != expected
    policy.save(tmp_path / "policy.npz")
    assert fingerprint_closure(glie.load(tmp_path / "policy.npz")) == expected
    policy._private_cache = [1]
    assert fingerprint_closure(policy) == expected


def test_pickling_omits_the_problems_action_function():
    policy = create_table_policy(0)
    policy.get_legal_actions = lambda state: ["left"]
    assert policy("c") == "left"
    assert pickle.loads(pickle.dumps(policy))("c") == "right"
