"""Renders a result as HTML: a self-contained page, or a fragment for a notebook.

Templates are autoescaped and plots are embedded as images, so user labels are never markup.
"""

import base64
import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Iterable
from importlib import resources
from typing import NamedTuple

import jinja2

from glie.core.errors import GlieError
from glie.problems.tabular.mdp import MDP
from glie.reporting.blocks import Grid, Heading, Paragraph, Table
from glie.reporting.plots.gallery import PlotSpec, build_gallery
from glie.reporting.plots.styling import render_figure
from glie.reporting.result_view import Result, ResultView
from glie.training.result import Run

DEFAULT_REPORT_ROWS = 5000
_MAX_NOTEBOOK_ROWS = 8
_MAX_NOTEBOOK_PLOTS = 2
_MAX_ROWS_WITHOUT_SEARCH = 15
_MAX_EVALUATED_STATES = 100_000


class _Image(NamedTuple):
    caption: str
    svg_base64: str


def _read_asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


@functools.cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["instance"] = isinstance
    environment.globals.update(Heading=Heading, Paragraph=Paragraph, Table=Table, Grid=Grid)
    return environment


def _render_images(gallery: Iterable[PlotSpec]) -> list[_Image]:
    return [
        _Image(spec.caption, base64.b64encode(render_figure(spec.draw(), "svg")).decode())
        for spec in gallery
    ]


def render_report(view: ResultView, gallery: list[PlotSpec], max_rows: int, title: str) -> str:
    """Render a page that loads no other file, with up to `max_rows` states in its table."""
    script = _read_asset("page.js")
    policy_blocks = list(view.tabulate_policy(max_rows))
    template = _get_environment().get_template("page.html.jinja")
    return template.render(
        title=title,
        summary_blocks=view.summarize_result(),
        images=_render_images(gallery),
        policy_title="Policy" if view.state_view and view.state_view.policy else "Values",
        policy_blocks=policy_blocks,
        is_searchable=any(
            isinstance(block, Table) and len(block.rows) > _MAX_ROWS_WITHOUT_SEARCH
            for block in policy_blocks
        ),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def render_notebook_fragment(result: Result) -> str:
    view = ResultView(_detach_problem(result) if isinstance(result, Run) else result)
    first_spec_by_plot: dict[str, PlotSpec] = {}
    for spec in build_gallery(view):
        first_spec_by_plot.setdefault(spec.plot, spec)
    template = _get_environment().get_template("notebook.html.jinja")
    return template.render(
        summary_blocks=view.summarize_result(),
        images=_render_images(list(first_spec_by_plot.values())[:_MAX_NOTEBOOK_PLOTS]),
        policy_blocks=view.tabulate_policy(_MAX_NOTEBOOK_ROWS),
    )


def _detach_problem(run: Run) -> Run:
    """Cache the scores that are exact and fast, then drop the problem so that no rollout runs."""
    is_small_table = isinstance(run.problem, MDP) and len(run.states) <= _MAX_EVALUATED_STATES
    if is_small_table and not run.estimates:
        for cached_score in ("evaluation", "random", "optimal_value"):
            with contextlib.suppress(GlieError):
                getattr(run, cached_score)
    return dataclasses.replace(run, problem=None)
