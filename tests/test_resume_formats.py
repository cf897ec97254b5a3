"""Runs, agents and sweeps that earlier releases froze, as `resume_cases.py` describes."""

import copy
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from resume_cases import (
    AGENTS,
    RUNS,
    SAVED_STEPS,
    SWEEPS,
    TOTAL_STEPS,
    Momentum,
    create_corridor,
    drive_agent,
    learn_case,
    sweep_case,
)

import glie
from glie.core.errors import CheckpointError
from glie.serialization.archive import Archive, read_archive, write_archive

SAVED = Path(__file__).parent / "saved"
USER_CODE = {"user-rule", "simulator", "interpreted", "tiles", "live-tiles"}
USER_CODE |= {"user-agent", "simulator-sweep"}


def list_frozen(names):
    """Formats 1 and 2 identify users' code by its bytecode, which was that of Python 3.11."""
    cases = []
    for path in sorted(SAVED.glob("*/resume/*")):
        version = path.parents[1].name
        needs_bytecode = version in ("format-1", "format-2") and path.stem in USER_CODE
        is_skipped = needs_bytecode and sys.version_info[:2] != (3, 11)
        skip = pytest.mark.skipif(is_skipped, reason="needs Python 3.11")
        if path.stem in names:
            cases.append(pytest.param(path, id=f"{version}-{path.stem}", marks=skip))
    return cases


def has_same_algorithm(path):
    """Whether the release that froze `path` made the same updates and random draws as today."""
    return path.parents[1].name != "format-1"


def read_expected(path, suffix=""):
    return np.load(path.parent / "expected.npz")[path.stem + suffix]


@pytest.mark.parametrize("path", list_frozen(RUNS))
def test_frozen_run_continues(path, tmp_path):
    saved = glie.load(path)
    unchanged = learn_case(path.stem, SAVED_STEPS, resume=path)
    assert_array_equal(unchanged.v, saved.v)
    assert_array_equal(unchanged.visits, saved.visits)

    saved.save(tmp_path / "migrated.npz")
    run = learn_case(path.stem, TOTAL_STEPS, resume=tmp_path / "migrated.npz")
    assert run.steps == TOTAL_STEPS
    assert not np.array_equal(run.v, saved.v)
    if has_same_algorithm(path):
        assert_array_equal(run.v, read_expected(path))


@pytest.mark.parametrize("path", list_frozen(AGENTS))
def test_frozen_agent_continues(path):
    agent = glie.Agent.load(path, AGENTS[path.stem][0])
    assert agent.steps == 101
    drive_agent(agent, read_expected(path, ".state").item(), 200)
    assert agent.steps == 301
    if has_same_algorithm(path):
        assert_array_equal(agent.v, read_expected(path))


@pytest.mark.parametrize("name", ["default-agent", "trace-agent", "tile-agent"])
def test_format_2_agent_has_the_state_that_gamma_1_requires(name):
    kind, header, arrays = read_archive(SAVED / "format-2" / "resume" / f"{name}.npz")
    header["terms"]["gamma"] = 1
    agent = glie.Agent.from_archive(Archive(kind, header, arrays))
    drive_agent(agent, 0, 50)
    assert agent.steps == 151


@pytest.mark.parametrize("path", list_frozen(SWEEPS))
def test_frozen_sweep_keeps_its_runs_and_takes_more_seeds(path, tmp_path):
    directory = shutil.copytree(path, tmp_path / "sweep")
    saved = glie.load(directory).runs
    assert sweep_case(path.stem, directory, seeds=2).runs.equals(saved)
    runs = sweep_case(path.stem, directory, seeds=3).runs
    assert runs["seed"].to_list() == [0, 1, 2] * (len(saved) // 2)
    assert runs["failure"].null_count() == len(runs)


@pytest.mark.parametrize("version", ["format-1", "format-2"])
def test_frozen_files_reject_another_problem_or_method(version, tmp_path):
    directory = SAVED / version / "resume"
    with pytest.raises(glie.GlieError, match="problem"):
        glie.learn(create_corridor().replace(gamma=0.5), resume=directory / "default.npz")
    with pytest.raises(glie.GlieError, match="settings"):
        glie.learn(create_corridor(), "expected-dyna:initial=1", resume=directory / "default.npz")
    with pytest.raises(glie.GlieError, match="method"):
        glie.Agent.load(directory / "default-agent.npz", Momentum())
    sweep_directory = shutil.copytree(directory / "table-sweep", tmp_path / "sweep")
    with pytest.raises(glie.GlieError, match="different experiment"):
        sweep_case("prediction-sweep", sweep_directory, seeds=2)


LIVE_RUNS = {"interpreted", "gymnasium", "wrapped-export", "live-tiles"}


@pytest.mark.parametrize("name", sorted(RUNS.keys() - LIVE_RUNS))
def test_saved_state_is_complete(name, tmp_path):
    """A live run resumes at an episode boundary, so only the others equal an unbroken run."""
    path = tmp_path / "run.npz"
    learn_case(name, 1, checkpoint=path)
    for steps in (37, 1000, 2500, SAVED_STEPS):
        run = learn_case(name, steps, resume=path, checkpoint=path)
    expected = learn_case(name, SAVED_STEPS).saved_state
    assert run.saved_state.keys() == expected.keys()
    for key, array in expected.items():
        assert_array_equal(run.saved_state[key], array, err_msg=key)


def list_invalid_edits(array):
    yield None
    yield array[None]
    yield np.full(array.shape, "text")
    if array.ndim > 1:
        yield np.concatenate([array, array[:, :1]], axis=1)


def list_extreme_edits(array):
    if array.dtype.kind in "iu" and array.size:
        yield np.full(array.shape, 2**31 - 1, np.int64)
        yield np.full(array.shape, -7, np.int64)
    if array.ndim and len(array) > 1:
        yield array[:1]


@pytest.mark.parametrize("name", sorted(RUNS.keys() - {"wrapped-export", "live-tiles"}))
def test_edited_state_is_refused_or_safe(name):
    """With bounds checks on, as in `.ci/run`, an index that passes validation wrongly raises."""
    run = learn_case(name, 300)
    for key, array in run.saved_state.items():
        if ".attributes." in key:
            continue
        edited = copy.copy(run)
        for edit in list_invalid_edits(array):
            state = run.saved_state | {key: edit}
            vars(edited)["saved_state"] = {k: v for k, v in state.items() if v is not None}
            with pytest.raises(CheckpointError):
                learn_case(name, 320, resume=edited)
        for edit in list_extreme_edits(array):
            vars(edited)["saved_state"] = run.saved_state | {key: edit}
            try:
                continued = learn_case(name, 320, resume=edited)
            except CheckpointError:
                continue
            assert continued.steps >= 320


@pytest.mark.parametrize(
    ("member", "value"),
    [
        ("memory.learner.clock.state", 10**9),
        ("memory.learner.rule.committed", 10**9),
        ("memory.learner.rule.seen.order", 10**9),
        ("memory.learner.visits.table", -5),
        ("policy", 10**9),
    ],
)
def test_edited_file_marked_as_format_1_is_refused(member, value, tmp_path):
    members = dict(np.load(SAVED / "format-2" / "resume" / "default.npz"))
    header = json.loads(members.pop("glie.json").tobytes()) | {"format": 1}
    del members["glie.seal"]
    members["glie.json"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    members[member] = np.full_like(members[member], value)
    np.savez(tmp_path / "edited.npz", **members)
    with pytest.raises(CheckpointError):
        learn_case("default", TOTAL_STEPS, resume=tmp_path / "edited.npz")


@pytest.mark.parametrize("name", ["run", "solution", "horizon", "tiles", "agent", "log-run"])
def test_file_without_a_member_is_refused(name, tmp_path):
    kind, header, arrays = read_archive(SAVED / "format-2" / f"{name}.npz")
    removed = "state.clock.steps" if kind == "agent" else "policy"
    write_archive(tmp_path / "edited.npz", kind, header, arrays | {removed: None})
    with pytest.raises(CheckpointError):
        glie.load(tmp_path / "edited.npz")


def test_extended_sweep_does_not_mix_old_and_new_default_rates(tmp_path, caplog):
    directory = shutil.copytree(
        SAVED / "format-2" / "resume" / "default-rate-sweep", tmp_path / "a"
    )
    manifest = json.loads((directory / "sweep.json").read_text())
    seed_count = manifest["seed_list"]["count"]
    saved = glie.load(directory).values
    assert sweep_case("default-rate-sweep", directory, seed_count).values.equals(saved)
    extended = sweep_case("default-rate-sweep", directory, seed_count + 1).values
    assert "run again" in caplog.text
    assert extended.equals(sweep_case("default-rate-sweep", None, seed_count + 1).values)
