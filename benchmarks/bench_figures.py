"""The time that `glie reproduce` takes to compute, draw and save every figure."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import Row, require, time_jobs

from glie.views import figures


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as output_directory:
        command = [sys.executable, "-m", "glie", "reproduce", "--out", output_directory]
        (seconds,) = time_jobs(
            lambda: subprocess.run(command, check=True, capture_output=True), rounds=1
        )
        figure_names = {path.stem for path in Path(output_directory).iterdir()}
    require(figure_names == set(figures.get_figure_names()), "the figures drawn")
    yield Row("All figures, warm, s", seconds, at_most=60, detail=f"{len(figure_names)} figures")
