"""`TilePolicy`: its decisions and its files."""

import json
import subprocess
import sys

import numpy as np
import pytest

import glie
from glie.core.errors import ConfigurationError, DataError
from glie.core.labels import Labels
from glie.features.tile_layout import create_tiling


def create_random_policy(needs_legal=False, **settings):
    ranges = np.array([[0, 1], [-5, 5], [2, 3.0]])
    tiling = create_tiling(ranges, 3, settings.get("tilings"), settings.get("tiles"))
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(tiling.size, 3)) * (rng.random((tiling.size, 1)) < 0.1)
    return glie.TilePolicy(tiling, weights, Labels(["up", (1, 2), 7], "action"), needs_legal)


POINTS = np.random.default_rng(1).uniform([-1, -6, 2], [2, 6, 3], (50, 3))


@pytest.mark.parametrize("suffix", ["json", "npz"])
def test_loaded_policy_selects_the_same_actions(tmp_path, suffix):
    policy = create_random_policy()
    policy.save(tmp_path / f"p.{suffix}")
    loaded = glie.load(tmp_path / f"p.{suffix}")
    assert [*map(loaded, POINTS)] == [*map(policy, POINTS)]
    assert set(map(loaded, POINTS)) == {"up", (1, 2), 7}


def test_saved_policy_does_not_import_numba(tmp_path):
    policy = create_random_policy(tilings=4, tiles=3)
    policy.save(tmp_path / "p.json")
    code = "import glie, sys; print(glie.load('p.json')([0.5, 0, 2]), 'numba' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert output.strip() == f"{policy([0.5, 0, 2])} False"


def test_masked_policy_requires_legal_and_respects_it():
    policy = create_random_policy(needs_legal=True)
    for point in POINTS:
        q = policy.preferences(point)
        assert policy(point, legal=[7, "up", "new"]) == ("up" if q[0] >= q[2] else 7)
    with pytest.raises(ConfigurationError, match="legal="):
        policy(POINTS[0])


@pytest.mark.parametrize("state", [(1, 2), (1, 2, np.nan), "abc", None, {"a": "b"}])
def test_invalid_state_is_rejected(state):
    with pytest.raises(DataError, match="3 finite numbers"):
        create_random_policy()(state)


@pytest.mark.parametrize("weights", [{"-1": [0, 0, 0]}, {"0": [1]}, {"0": [0, None, 0]}, 5])
def test_invalid_weights_are_rejected(tmp_path, weights):
    document = {"glie_policy": 1, **create_random_policy(tilings=1).to_json()}
    document["tilings"][0]["weights"] = weights
    (tmp_path / "p.json").write_text(json.dumps(document))
    with pytest.raises(DataError, match="damaged"):
        glie.load(tmp_path / "p.json")
