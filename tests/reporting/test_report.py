"""The HTML report and the notebook fragment, rendered in Chromium."""

import io

import gymnasium
import numpy as np
import pytest
from browser import chromium, page  # noqa: F401
from plot_helpers import (
    HTML_LABELS,
    MATHTEXT_LABELS,
    run_cliff_sweep,
    solve_cached,
    solve_one_step_problem,
)

import glie
from glie.reporting.blocks import Grid, Heading, Paragraph, Style, StyledText, Table
from glie.reporting.html.page import render_report
from glie.reporting.result_view import ResultView
from glie.reporting.terminal import render_blocks

ARE_IMAGES_LOADED = "images => images.map(image => image.complete && image.naturalWidth > 200)"
SPECIAL_LABELS = [*HTML_LABELS, *MATHTEXT_LABELS, "状态", "two  spaces"]


def solve_with_special_labels():
    return solve_one_step_problem(
        SPECIAL_LABELS, SPECIAL_LABELS, np.eye(len(SPECIAL_LABELS)), name=HTML_LABELS[0]
    )


@pytest.fixture
def open_report(page, cli, tmp_path):  # noqa: F811
    def open_in_browser(result, name="result.npz"):
        result.save(tmp_path / name)
        assert cli("show", tmp_path / name, "--out", tmp_path / "report.html").code == 0
        (tmp_path / name).unlink()
        requested_urls = []
        page.on("request", lambda request: requested_urls.append(request.url))
        report_url = (tmp_path / "report.html").as_uri()
        page.goto(report_url)
        assert [url for url in requested_urls if not url.startswith("data:")] == [report_url]
        return page

    return open_in_browser


def test_report_is_self_contained_with_plots_and_all_states(open_report):
    report = open_report(solve_cached("blackjack"))
    assert "-0.043113" in report.locator("table").first.inner_text()
    assert report.locator("img[alt]").evaluate_all(ARE_IMAGES_LOADED) == [True, True]
    assert report.locator("#policy tbody tr").count() == 200
    assert report.locator("strong").all_inner_texts() == ["blackjack"]


def test_search_box_filters_the_policy_table(open_report):
    report = open_report(solve_cached("blackjack"))
    report.get_by_label("Find a state or action").press_sequentially("16,10,0")
    (row,) = report.locator("#policy tbody tr:visible").all()
    assert row.locator("td").all_inner_texts()[:2] == ["(16, 10, 0)", "hit"]
    assert report.locator("output").inner_text() == "1 of 200 rows"


def test_report_escapes_labels_and_fits_a_narrow_viewport(open_report):
    report = open_report(solve_with_special_labels(), "a&amp;b.npz")
    for column in (1, 2):
        assert report.locator(f"#policy td:nth-child({column})").all_inner_texts() == SPECIAL_LABELS
    assert (report.title(), report.evaluate("window.hit")) == ("a&amp;b.npz", None)
    assert report.locator("p").first.inner_text().startswith(HTML_LABELS[0])
    assert report.locator("img").evaluate_all(ARE_IMAGES_LOADED) == [True, True]
    report.set_viewport_size({"width": 380, "height": 700})
    assert report.evaluate("document.documentElement.scrollWidth") <= 380


def test_each_block_type_renders_the_same_text_in_both_formats(page, monkeypatch):  # noqa: F811
    label = "<i>[red]&amp;\x1b"
    blocks = [
        Heading(label, label, [label]),
        Paragraph(label, StyledText(label, Style.WARNING)),
        Table([label, "n"], [[label, 1]], first_numeric_column=1),
        Grid([[StyledText("<"), StyledText("G", Style.GOAL)], [StyledText("&"), StyledText(">")]]),
    ]
    escaped = r"<i>[red]&amp;\x1b"
    expected = [f"{escaped}:", *[escaped] * 5, "n", escaped, "1", "<", "G", "&", ">"]
    view = ResultView(solve_cached("gambler"))
    monkeypatch.setattr(view, "summarize_result", lambda: blocks)
    page.set_content(render_report(view, [], 0, ""))
    assert page.locator("main").inner_text().split() == expected
    assert page.locator("pre").inner_text().splitlines() == ["< G ", "& > "]
    assert render_blocks(blocks, io.StringIO()).split() == expected


def test_notebook_fragment_escapes_labels_and_scopes_its_styles(page):  # noqa: F811
    page.set_content(
        f"<table id=hostTable><td>x</table>{solve_with_special_labels()._repr_html_()}"
    )
    assert (
        page.locator(".glie table").last.locator("td:first-child").all_inner_texts()
        == SPECIAL_LABELS[:8]
    )
    assert page.evaluate("[window.hit, document.scripts.length]") == [None, 0]
    assert page.evaluate("getComputedStyle(hostTable).borderCollapse") == "separate"
    assert page.locator("img").evaluate_all(ARE_IMAGES_LOADED) == [True, True]


@pytest.mark.parametrize(
    ("create_result", "expected_text"),
    [
        (lambda: glie.learn("cliff-walking", glie.Sarsa(), episodes=20), "<td>optimal</td>"),
        (lambda: solve_cached("gambler").policy, "A deterministic policy"),
        (lambda: glie.evaluate("random-walk-5", "uniform"), ">0.5</td>"),
        (lambda: glie.Agent(glie.Sarsa(), actions=2), "0 steps so far"),
        (run_cliff_sweep, "16 variants"),
    ],
)
def test_each_result_type_has_a_notebook_fragment(create_result, expected_text):
    assert expected_text in create_result()._repr_html_()


@pytest.mark.parametrize(
    "states", [["x\ud800", "\uffff"], [10**400, 1], [(1,), ()], [True, None], [(2**70, 1), (0, 2)]]
)
def test_notebook_fragment_supports_unusual_labels(states):
    html = solve_one_step_problem(states, states, np.eye(2))._repr_html_()
    assert html.encode().count(b"<img") == 2


def test_displaying_a_run_does_not_step_its_environment():
    class StepCountingEnv(gymnasium.Env):
        observation_space = gymnasium.spaces.Discrete(2)
        action_space = gymnasium.spaces.Discrete(2)
        step_count = 0

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            StepCountingEnv.step_count += 1
            return 1, 1.0, True, False, {}

    run = glie.learn(StepCountingEnv(), glie.Sarsa(), steps=10)
    count_before_display = StepCountingEnv.step_count
    assert "10 steps" in run._repr_html_()
    assert StepCountingEnv.step_count == count_before_display >= 10
