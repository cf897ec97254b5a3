from pathlib import Path

import pytest

from glie.views import figures


def test_creates_output_directory_and_prints_the_claim(cli, tmp_path):
    result = cli("reproduce", "policy-evaluation", "--out", tmp_path / "new" / "directory")
    assert result.code == 0
    assert "Three sweeps" in result.out
    (file,) = (tmp_path / "new" / "directory").iterdir()
    assert (file.name, file.read_bytes()[1:4]) == ("policy-evaluation.png", b"PNG")


def test_draws_all_figures_by_default(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "get_figure_names", lambda: ["policy-evaluation"])
    records = cli("reproduce", "--out", tmp_path, "--format", "svg", "--json").json["figures"]
    assert list(records) == ["policy-evaluation"]
    assert "k = 10" in Path(records["policy-evaluation"]["file"]).read_text("utf-8")
    assert "def compute" in Path(records["policy-evaluation"]["source"]).read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["testbed"], "--out"),
        (["testbed", "blakjack", "--out", "new"], "Did you mean 'blackjack'?"),
        (["../x", "--out", "new"], "Choose from: backups"),
        (["testbed", "--out", "file"], "Cannot create the directory file"),
        (["policy-evaluation", "testbed", "--out", "."], "testbed.png: it is a directory"),
    ],
)
def test_invalid_input_exits_2_before_writing_files(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    Path("testbed.png").mkdir()
    result = cli("reproduce", *arguments)
    assert (result.code, result.out) == (2, "")
    assert message in result.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "testbed.png"]
