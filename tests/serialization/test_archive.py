"""A damaged archive either raises or loads exactly what was saved."""

import json
from pathlib import Path

import numpy as np
import pytest

import glie
from glie import CheckpointError
from glie.serialization.archive import read_archive, write_archive

FROZEN_PATHS = sorted((Path(__file__).parents[1] / "saved" / "format-1").glob("*.npz"))
MEMBER_EDITS = [
    lambda array: None,
    lambda array: array[None],
    lambda array: array.astype(np.float16),
    lambda array: np.full_like(array, 99),
]


@pytest.fixture(params=FROZEN_PATHS, ids=lambda path: path.stem)
def archive_path(request, tmp_path):
    """A result of each kind, in the current format."""
    path = tmp_path / "saved.npz"
    write_archive(path, *read_archive(request.param))
    return path


def read_comparable_contents(path):
    kind, header, arrays = read_archive(path)
    buffers = {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()}
    return kind, json.dumps(header, default=np.ndarray.tolist), buffers


def assert_corruption_raises_or_is_harmless(path, offsets, xor_mask):
    original = path.read_bytes()
    expected = read_comparable_contents(path)
    flipped = [
        original[:offset] + bytes([original[offset] ^ xor_mask]) + original[offset + 1 :]
        for offset in offsets
    ]
    truncated = [original[:offset] for offset in offsets[::9]]
    for corrupted in flipped + truncated:
        path.write_bytes(corrupted)
        try:
            actual = read_comparable_contents(path)
        except CheckpointError:
            continue
        assert actual == expected


def test_flipping_any_byte_raises_or_is_harmless(tmp_path):
    path = tmp_path / "x.npz"
    header = {"a": 1, "rows": np.array([[1, 2]])}
    write_archive(path, "test", header, {"v": np.arange(3), "zeros": np.zeros(50), "none": None})
    assert read_comparable_contents(path)[:2] == ("test", '{"a": 1, "rows": [[1, 2]]}')
    assert_corruption_raises_or_is_harmless(path, range(path.stat().st_size), 0xFF)


def test_corrupted_shape_of_long_array_raises(tmp_path):
    path = tmp_path / "x.npz"
    write_archive(path, "test", {}, {"v": np.ones(9000)})
    path.write_bytes(path.read_bytes().replace(b"(9000,)", b"(1000,)"))
    with pytest.raises(CheckpointError, match="damaged"):
        read_archive(path)


def test_corrupted_result_raises_or_is_unchanged(archive_path):
    offsets = np.random.default_rng(0).integers(archive_path.stat().st_size, size=12).tolist()
    assert_corruption_raises_or_is_harmless(archive_path, offsets, 0x01)


def test_edited_and_rezipped_result_raises(archive_path):
    members = dict(np.load(archive_path))
    rng = np.random.default_rng(0)
    header = json.loads(members["glie.json"].tobytes())
    replacements = [
        (str(name), edit(members[name]))
        for edit in MEMBER_EDITS
        for name in rng.choice(list(members), 3)
    ]
    for key in rng.choice(list(header), 3):
        header_bytes = json.dumps(header | {key: -7}).encode()
        replacements.append(("glie.json", np.frombuffer(header_bytes, np.uint8)))
    for name, replacement in replacements:
        edited = members | {name: replacement}
        if replacement is None:
            del edited[name]
        elif replacement.size == 0 and replacement.shape == members[name].shape:
            continue  # Filling an empty array changes nothing.
        np.savez(archive_path, **edited)
        with pytest.raises(CheckpointError, match="damaged"):
            glie.load(archive_path)


def test_rezipped_unchanged_archive_loads(archive_path):
    expected = read_comparable_contents(archive_path)
    np.savez_compressed(archive_path, **dict(np.load(archive_path)))
    assert read_comparable_contents(archive_path) == expected


def test_sparse_array_is_compressed(tmp_path):
    write_archive(tmp_path / "x.npz", "test", {}, {"weights": np.eye(500)})
    assert (tmp_path / "x.npz").stat().st_size < 50_000


@pytest.mark.parametrize(("kind", "header"), [("run", {"format": 99}), ("future-kind", {})])
def test_archive_from_newer_version_raises(tmp_path, kind, header):
    write_archive(tmp_path / "x.npz", kind, header, {})
    with pytest.raises(CheckpointError, match="newer glie"):
        glie.load(tmp_path / "x.npz")
