import re
import runpy
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "ship_steering.py"


def test_learned_policy_is_close_to_the_baseline(capsys):
    runpy.run_path(str(EXAMPLE))["main"](steps=1_000_000)
    output = capsys.readouterr().out
    learned, baseline = (
        float(re.search(rf"{name} +(\S+)", output)[1]) for name in ("learned", "baseline")
    )
    # The straight line from the middle of the starts to the gate takes 222 seconds.
    assert 222 < learned < 1.15 * baseline
    x, y = map(float, re.findall(r"\((\d+), (\d+)\)", output)[-1])
    assert abs(complex(x - 800, y - 800)) < 41
