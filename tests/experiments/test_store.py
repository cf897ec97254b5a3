import contextlib
import itertools
import json
import os
import subprocess
import sys

import polars as pl
import pytest
from sweep_helpers import Q_LEARNING, USER_MODULE_TEMPLATE, assert_same_frame, assert_same_results

import glie
from glie.core.errors import CheckpointError, ConfigurationError
from glie.experiments import block_runner, plan

OPTIONS = {
    "problems": "cliff-walking",
    "methods": Q_LEARNING,
    "seeds": 40,
    "steps": 500,
    "points": 5,
}


@pytest.fixture
def block_starts(monkeypatch):
    """Sets the block size to 10, and records the start of each block that is run."""
    starts = []
    run_block = block_runner.BlockRunner.run

    def record_and_run(runner, block):
        starts.append(block.start)
        return run_block(runner, block)

    monkeypatch.setattr(plan, "_MAX_BLOCK_RUNS", 10)
    monkeypatch.setattr(block_runner.BlockRunner, "run", record_and_run)
    return starts


def test_directory_and_memory_give_the_same_tables(tmp_path):
    options = OPTIONS | {"problems": ["two-doors", "cliff-walking"], "keep": ["curves", "values"]}
    directory = tmp_path / "new [1]" / "sweep*"
    glie.sweep(**options, out=directory)
    expected = glie.sweep(**options)
    loaded = glie.load(directory)
    for name in ("runs", "curves", "run_curves", "values"):
        assert_same_frame(getattr(loaded, name), getattr(expected, name))
        assert_same_frame(
            pl.read_parquet(directory / f"{name}.parquet", glob=False), getattr(expected, name)
        )
    assert_same_frame(loaded.summary(), expected.summary())


def test_resume_runs_only_missing_blocks(tmp_path, block_starts):
    options = OPTIONS | {"out": tmp_path, "workers": 1}
    glie.sweep(**options)
    glie.sweep(**options)
    assert block_starts == [0, 10, 20, 30]
    (tmp_path / "parts" / "0-10-10.runs").write_bytes(b"truncated")
    extended = glie.sweep(**options | {"seeds": 55})
    assert block_starts[4:] == [10, 40, 50]
    assert_same_results(extended, glie.sweep(**OPTIONS | {"seeds": 55}))


def test_block_with_deleted_moments_is_run_again(tmp_path, block_starts):
    glie.sweep(**OPTIONS, out=tmp_path, workers=1)
    (tmp_path / "curves.parquet").unlink()
    part = tmp_path / "parts" / "0-20-10.moments"
    part.write_bytes(b"truncated")
    with pytest.raises(CheckpointError, match=r"0-20-10.moments is damaged.*Delete it"):
        glie.sweep(**OPTIONS, out=tmp_path)
    part.unlink()
    assert glie.sweep(**OPTIONS, out=tmp_path).curves["runs"].to_list() == [40] * 5
    assert block_starts[4:] == [20]


def test_os_error_in_progress_callback_propagates(tmp_path):
    with pytest.raises(FileNotFoundError):
        glie.sweep(**OPTIONS, out=tmp_path, progress=lambda *_: (tmp_path / "log").read_text())


def test_directory_name_is_not_parsed_as_a_uri(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    glie.sweep(**OPTIONS, out="file:notes?")
    assert [path.name for path in tmp_path.iterdir()] == ["file:notes?"]


def test_set_of_settings_has_a_deterministic_order():
    result = glie.sweep(
        "cliff-walking", Q_LEARNING, settings={"alpha": {"1/N", "1/k", "2/N", "3/N"}}, steps=9
    )
    assert result.manifest.settings["alpha"] == ["1/N", "1/k", "2/N", "3/N"]


def test_locked_directory_rejects_a_second_sweep(tmp_path):
    def start_second_sweep(share, run_count):
        with pytest.raises(ConfigurationError, match="Another sweep is using"):
            glie.sweep(**OPTIONS | {"seeds": 80}, out=tmp_path)

    assert len(glie.sweep(**OPTIONS, out=tmp_path, progress=start_second_sweep).runs) == 40
    assert len(glie.sweep(**OPTIONS | {"seeds": 80}, out=tmp_path).runs) == 80


@pytest.mark.parametrize("stored_count", [10, 40])
def test_full_disk_keeps_stored_runs(tmp_path, block_starts, stored_count):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def limit_file_size(share, run_count):
        if run_count == stored_count:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))

    try:
        with pytest.raises(glie.GlieError, match=r"Cannot write the sweep to.*too large"):
            glie.sweep(**OPTIONS, out=tmp_path, workers=1, progress=limit_file_size)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(glie.load(tmp_path).runs) == stored_count
    assert_same_results(glie.sweep(**OPTIONS, out=tmp_path), glie.sweep(**OPTIONS))


def test_damaged_manifest_is_rejected_or_harmless(tmp_path, cli):
    glie.sweep(**OPTIONS | {"settings": {"alpha": [0.1, 0.2]}, "seeds": 2}, out=tmp_path)
    manifest = json.loads((tmp_path / "sweep.json").read_text())
    invalid_values = [None, 0, -1, "x", [], [0, 0], ["x", "y"], [["x"], []], [{}], {"first": 0}]
    for key, value in itertools.product(manifest, invalid_values):
        (tmp_path / "sweep.json").write_text(json.dumps(manifest | {key: value}))
        assert cli("show", tmp_path, "--json").code in (0, 2), (key, value)
    (tmp_path / "sweep.json").write_text(json.dumps(manifest | {"format": 99}))
    assert "newer glie" in cli("show", tmp_path).err
    (tmp_path / "sweep.json").write_text(json.dumps(manifest))
    pl.DataFrame({"mine": [1]}).write_parquet(tmp_path / "runs.parquet")
    assert "runs.parquet is damaged" in cli("show", tmp_path).err


def test_flipped_bit_in_a_table_is_rejected_or_harmless(tmp_path):
    runs = glie.sweep(**OPTIONS | {"seeds": 3}, out=tmp_path).runs
    path = tmp_path / "runs.parquet"
    contents = path.read_bytes()
    for offset in range(0, len(contents), 23):
        path.write_bytes(contents[:offset] + bytes([contents[offset] ^ 1]) + contents[offset + 1 :])
        with contextlib.suppress(glie.GlieError):
            assert glie.load(tmp_path).runs.equals(runs)


def test_interrupted_sweep_loads_and_resumes(tmp_path, block_starts):
    def interrupt(share, run_count):
        if run_count == 20:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        glie.sweep(**OPTIONS, out=tmp_path, workers=1, progress=interrupt)
    assert glie.load(tmp_path).summary()["runs"].to_list() == [20]
    block_starts.clear()
    resumed = glie.sweep(**OPTIONS, out=tmp_path, workers=1)
    assert block_starts == [20, 30]
    assert_same_results(resumed, glie.sweep(**OPTIONS))


def test_failed_runs_are_retried(tmp_path, block_starts):
    def create_flaky_problem(seed):
        if seed == 13 and (tmp_path / "error-flag").exists():
            raise OSError("no licence")
        return glie.problem("testbed", seed=seed)

    options = OPTIONS | {
        "problems": glie.Redrawn(create_flaky_problem),
        "seeds": 20,
        "out": tmp_path / "out",
    }
    (tmp_path / "error-flag").touch()
    failures = glie.sweep(**options).failures
    assert failures.select("seed", "failure").rows() == [(13, "OSError: no licence")]
    (tmp_path / "error-flag").unlink()
    assert glie.sweep(**options).runs["value"].count() == 20
    assert block_starts[2:] == [10]


def test_killed_sweep_resumes_to_the_same_results(tmp_path):
    options = {"seeds": 5, "steps": 9_000_000, "points": 2}
    script = (
        "import glie, sys\n"
        f"glie.sweep('cliff-walking', glie.{Q_LEARNING!r}, **{options}, out=sys.argv[1],\n"
        "    workers=1, progress=lambda share, runs: runs == 2 and input('waiting\\n'))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as child:
        assert child.stdout.readline().strip() == b"waiting"
        child.kill()
    assert len(glie.load(tmp_path).runs) == 2
    resumed = glie.sweep("cliff-walking", Q_LEARNING, **options, out=tmp_path)
    assert_same_results(resumed, glie.sweep("cliff-walking", Q_LEARNING, **options))


@pytest.mark.parametrize(
    "change",
    [
        {"steps": 501},
        {"seeds": 39},
        {"seeds": range(1, 50)},
        {"points": 6},
        {"keep": "curves"},
        {"settings": {"alpha": 0.3}},
        {"problems": glie.problem("cliff-walking", gamma=0.9)},
    ],
    ids=str,
)
def test_different_experiment_is_rejected_without_writing(tmp_path, change):
    glie.sweep(**OPTIONS, out=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(CheckpointError, match="holds a different experiment"):
        glie.sweep(**OPTIONS | change, out=tmp_path)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}


def test_edited_simulator_is_a_different_experiment(tmp_path):
    file = tmp_path / "simulator.py"
    options = {"seeds": 1, "steps": 50, "out": tmp_path / "out"}
    file.write_text(USER_MODULE_TEMPLATE.format(prize=1.0, compiled=False))
    for _ in range(2):
        glie.sweep(f"{file}:corridor", Q_LEARNING, **options)
    file.write_text(USER_MODULE_TEMPLATE.format(prize=2.0, compiled=False))
    with pytest.raises(CheckpointError, match="holds a different experiment"):
        glie.sweep(f"{file}:corridor", Q_LEARNING, **options)


def test_foreign_and_damaged_files_are_rejected(tmp_path):
    (tmp_path / "runs.parquet").write_text("mine")
    with pytest.raises(ConfigurationError, match="is not from a sweep"):
        glie.sweep(**OPTIONS, out=tmp_path)
    with pytest.raises(glie.GlieError, match="Cannot write the sweep to"):
        glie.sweep(**OPTIONS, out=tmp_path / "runs.parquet")
    with pytest.raises(CheckpointError, match="not a sweep's directory"):
        glie.load(tmp_path)
    for text in ("", "[]", '{"format": 1}'):
        (tmp_path / "sweep.json").write_text(text)
        with pytest.raises(CheckpointError, match="is damaged"):
            glie.load(tmp_path)


def test_manifest_keys_are_stable(tmp_path):
    glie.sweep(**OPTIONS, out=tmp_path)
    assert list(json.loads((tmp_path / "sweep.json").read_text())) == [
        *("format", "identity", "problems", "methods", "variants", "settings", "edges"),
        *("block_sizes", "seed_list", "unit", "points", "keep", "predicts"),
    ]


def test_leftover_lock_file_does_not_block_a_sweep(tmp_path):
    (tmp_path / ".sweep.lock").touch()
    assert len(glie.sweep(**OPTIONS, out=tmp_path).runs) == 40


@pytest.mark.parametrize("has_lock_file", [False, True])
def test_finished_sweep_opens_in_a_read_only_directory(tmp_path, has_lock_file):
    expected = glie.sweep(**OPTIONS, out=tmp_path)
    lock_path = tmp_path / ".sweep.lock"
    lock_path.unlink(missing_ok=True)
    if has_lock_file:
        lock_path.touch(0o444)
    tmp_path.chmod(0o555)
    try:
        if os.access(tmp_path, os.W_OK):
            pytest.skip("this user can write to a read-only directory")
        assert_same_results(glie.sweep(**OPTIONS, out=tmp_path), expected)
    finally:
        tmp_path.chmod(0o755)


@pytest.mark.parametrize("error_class", [KeyboardInterrupt, RuntimeError])
def test_stopped_sweep_without_out_keeps_finished_runs(tmp_path, block_starts, error_class):
    def stop_halfway(share, run_count):
        if run_count == 20:
            raise error_class

    options = OPTIONS | {"keep": "values", "workers": 1}
    with pytest.raises(error_class) as raised:
        glie.sweep(**options, progress=stop_halfway)
    partial = raised.value.glie_sweep
    assert partial.runs["seed"].to_list() == list(range(20))
    partial.save(tmp_path)
    assert_same_results(glie.load(tmp_path), partial)
    with pytest.raises(ConfigurationError, match="not empty"):
        partial.save(tmp_path)
    block_starts.clear()
    resumed = glie.sweep(**options, out=tmp_path)
    assert block_starts == [20, 30]
    expected = glie.sweep(**options)
    assert_same_results(resumed, expected)
    assert_same_frame(resumed.values, expected.values)
