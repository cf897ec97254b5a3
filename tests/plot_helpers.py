"""Helpers that inspect rendered plots, and small results to plot."""

import functools
import itertools

import numpy as np
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver
from matplotlib.text import Text

import glie

HTML_LABELS = ["<script>window.hit=1</script>", '"><img src=x onerror=window.hit=1>', "</td>&amp;"]
MATHTEXT_LABELS = ["$5 or $6", r"$\nosuch{$", r"\$1", "_private"]


@functools.cache
def solve_cached(name, **options):
    return glie.solve(name, **options)


def solve_one_step_problem(states, actions, rewards, **options):
    """Solve a problem whose episodes last one step, so that its Q-table equals `rewards`."""
    states = list(states)
    actions = list(actions)
    table = dict(zip(states, np.asarray(rewards, float), strict=True))

    def iterate_outcomes(state, action):
        yield 1.0, state, table[state][actions.index(action)], True

    return glie.solve(
        glie.MDP.from_function(
            iterate_outcomes, start=states[0], states=states, actions=actions, gamma=0.9, **options
        )
    )


@functools.cache
def run_cliff_sweep(episodes=10):
    settings = {"alpha": [0.03, 0.1, 0.3, 1.0], "epsilon": [0.1, 0.3]}
    methods = ["sarsa", "q-learning"]
    return glie.sweep(
        "cliff-walking", methods, settings=settings, seeds=4, episodes=episodes, workers=1
    )


@functools.cache
def train_tiled_agent():
    """Train a tile-coded agent on one-step episodes: "first" pays x and "second" pays -y."""
    agent = glie.Agent(
        glie.Sarsa(alpha=0.2, epsilon=1.0, ranges=[(0, 1), (-1, 0)], tilings=4, tiles=8),
        actions=["first", "second"],
        seed=0,
    )
    for x, y in np.random.default_rng(0).uniform((0, -1), (1, 0), (4000, 2)).tolist():
        action = agent.act((x, y))
        agent.observe((x, y), action, x if action == "first" else -y, (x, y), terminated=True)
    return agent


def draw_plot(plot, *args, **options):
    return plot(*args, ax=Figure(), **options)


def get_visible_texts(figure):
    """Lay out `figure` and return its visible text artists."""
    FigureCanvasAgg(figure).draw()
    out_of_range_labels = {
        label
        for axis in figure.findobj(Axis)
        for tick in axis.majorTicks + axis.minorTicks
        if not min(axis.get_view_interval()) <= tick.get_loc() <= max(axis.get_view_interval())
        for label in (tick.label1, tick.label2)
    }
    texts = (text for text in figure.findobj(Text) if text.get_visible() and text.get_text())
    return [text for text in dict.fromkeys(texts) if text not in out_of_range_labels]


def find_text_overlaps(figure):
    """Return pairs of overlapping texts, ignoring slanted text, whose bounding box is too large."""
    upright = (text for text in get_visible_texts(figure) if text.get_rotation() % 90 == 0)
    boxes = [(text.get_text(), text.get_window_extent().padded(-0.5)) for text in upright]
    return [
        (first_text, second_text)
        for (first_text, first_box), (second_text, second_box) in itertools.combinations(boxes, 2)
        if first_box.overlaps(second_box)
    ]


def get_arrows(ax):
    """Return each cell's arrows as a set of (row, column) directions."""
    (quiver,) = (collection for collection in ax.collections if isinstance(collection, Quiver))
    directions = {}
    for x, y, right, down in zip(quiver.X, quiver.Y, quiver.U, quiver.V, strict=True):
        directions.setdefault((round(y), round(x)), set()).add(
            (int(np.sign(down)), int(np.sign(right)))
        )
    return directions


def get_image_value(ax, x, y):
    """Return the image's value at data coordinates (`x`, `y`)."""
    (image,) = ax.images
    left, right, bottom, top = image.get_extent()
    rows, columns = image.get_array().shape[:2]
    y_fraction = (y - bottom) / (top - bottom)
    x_fraction = (x - left) / (right - left)
    return image.get_array()[
        int((y_fraction if image.origin == "lower" else 1 - y_fraction) * rows),
        int(x_fraction * columns),
    ]


def get_action_label(ax, x, y, legend=None):
    """Return the legend label of the color at (`x`, `y`)."""
    legend = (legend or ax).get_legend()
    for patch, text in zip(legend.get_patches(), legend.get_texts(), strict=False):
        if np.allclose(patch.get_facecolor(), get_image_value(ax, x, y) / 255, atol=0.01):
            return text.get_text()
    return None


def get_tick_labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]
