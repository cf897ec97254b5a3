import os
import resource
import signal
import subprocess
import sys
import tempfile

import pytest

import glie
from glie import GlieError
from glie.core.atomic_write import validate_output_path, write_atomically


@pytest.fixture
def limit_file_size():
    """A function that limits the size of any file, to simulate a full disk. None resets it."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    yield lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (size or limits[0], limits[1]))
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("name", ["x.npz", "x.csv", "x.json", "x.parquet"])
def test_full_disk_preserves_existing_file_and_leaves_no_temporary(tmp_path, limit_file_size, name):
    result = glie.solve("cliff-walking")
    path = tmp_path / name
    if name == "x.parquet":
        result = glie.record("cliff-walking", result, episodes=2)
    path.write_bytes(b"old")
    limit_file_size(100)
    with pytest.raises(
        GlieError, match=rf"Cannot write .*{name}: File too large"
    ) as exception_info:
        result.save(path)
    limit_file_size(None)
    assert isinstance(exception_info.value, OSError)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"old", [path])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("x.txt", "suffix must be .csv"),
        ("no/x.csv", "Create its directory"),
        ("directory.csv", "it is a directory"),
        ("pipe.csv", "not a regular file"),
        ("link.csv", "not a regular file"),
        ("loop.csv", "symbolic links"),
        pytest.param("x" * 300 + ".csv", "too long", id="long"),
    ],
)
def test_invalid_output_path_raises(tmp_path, name, message):
    (tmp_path / "directory.csv").mkdir()
    os.mkfifo(tmp_path / "pipe.csv")
    (tmp_path / "link.csv").symlink_to("pipe.csv")
    (tmp_path / "loop.csv").symlink_to("loop.csv")
    with pytest.raises(GlieError, match=message):
        validate_output_path(tmp_path / name, (".csv",))


def test_read_only_file_is_not_replaced(tmp_path, monkeypatch):
    path = tmp_path / "x.csv"
    path.touch(0o444)
    if os.geteuid() == 0:  # Nothing is read-only to root.
        monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(GlieError, match="read-only"):
        validate_output_path(path, (".csv",))


def test_save_preserves_symlink_and_permissions(tmp_path):
    target = tmp_path / "private.csv"
    target.touch(0o600)
    link = tmp_path / "link.csv"
    link.symlink_to(target)
    with write_atomically(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"new", 0o600)


def test_run_continues_after_checkpoint_write_fails(tmp_path, caplog):
    directory = tmp_path / "drive"
    directory.mkdir()
    run = glie.learn(
        "cliff-walking",
        steps=1000,
        checkpoint=directory / "run.npz",
        checkpoint_seconds=0,
        progress=lambda *_: directory.exists() and directory.rmdir(),
    )
    assert run.steps == 1000
    assert "Cannot write" in caplog.text


def test_cli_saves_to_fallback_path_when_write_fails(cli, tmp_path, monkeypatch):
    """The directory is removed after validation, as when a drive is unmounted."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    directory = tmp_path / "drive"
    directory.mkdir()
    (tmp_path / "unmount.py").write_text(
        f"import os, glie\nos.rmdir({str(directory)!r})\nproblem = glie.problem('cliff-walking')"
    )
    output_options = "--out", directory / "best.npz", "--out", tmp_path / "best.csv"
    exit_code, _, stderr = cli("solve", f"{tmp_path}/unmount.py:problem", *output_options)
    (copy_path,) = tmp_path.glob("glie-*/best.npz")
    assert exit_code == 2
    assert str(copy_path) in stderr
    assert glie.load(copy_path).value == pytest.approx(-13)
    assert (tmp_path / "best.csv").exists()


@pytest.mark.parametrize("format_options", [[], ["--json"]])
def test_file_is_saved_when_stdout_is_closed(tmp_path, format_options):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    command = [
        sys.executable,
        "-m",
        "glie",
        "solve",
        "cliff-walking",
        "--out",
        "x.npz",
        *format_options,
    ]
    process = subprocess.run(
        command, cwd=tmp_path, stdout=write_descriptor, stderr=subprocess.PIPE, text=True
    )
    os.close(write_descriptor)
    assert process.returncode == 1
    assert "Traceback" not in process.stderr
    assert glie.load(tmp_path / "x.npz").value == pytest.approx(-13)
