import subprocess
import sys

import cloudpickle
import pytest

from glie import ConfigurationError
from glie.io.user_modules import load_object
from glie.jit.fingerprint import compute_fingerprint

RULE_SOURCE = """
from __future__ import annotations
import dataclasses
import sibling

@dataclasses.dataclass
class Rule:
    scale: int = {scale}

    def apply(self):
        return self.scale * sibling.base()

if __name__ == "__main__":
    raise SystemExit
"""


@pytest.fixture(autouse=True)
def isolate_sys_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def load_rule(directory, scale, base):
    directory.mkdir(exist_ok=True)
    (directory / "queue.py").write_text(RULE_SOURCE.format(scale=scale))
    (directory / "sibling.py").write_text(f"def base(): return {base}")
    return load_object(f"{directory / 'queue.py'}:Rule")


def test_reload_sees_edits_to_file_and_sibling_module(tmp_path):
    rules = [load_rule(tmp_path, 2, 3), load_rule(tmp_path, 4, 3), load_rule(tmp_path, 4, 5)]
    assert [rule().apply() for rule in rules] == [6, 12, 20]
    assert len({compute_fingerprint(rule) for rule in rules}) == 3


def test_sibling_modules_resolve_per_directory(tmp_path):
    rules = [
        load_rule(tmp_path / "a", 1, 3),
        load_rule(tmp_path / "b", 1, 5),
        load_rule(tmp_path / "a", 1, 7),
    ]
    assert [rule().apply() for rule in rules] == [3, 5, 7]


def test_loaded_code_is_pickled_by_value(tmp_path):
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).apply())"
    payload = cloudpickle.dumps(load_rule(tmp_path, 2, 3)())
    assert subprocess.check_output([sys.executable, "-c", script], input=payload).strip() == b"6"


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("absent.py:x", "Cannot read"),
        ("mine.py", "Specify an object.* It has: value"),
        ("mine.py:valeu", "Did you mean 'value'"),
        ("mine:value", "file.py:name"),
    ],
)
def test_invalid_reference_raises(tmp_path, reference, message):
    (tmp_path / "mine.py").write_text("import math\nvalue = 1")
    with pytest.raises(ConfigurationError, match=message):
        load_object(str(tmp_path / reference))
