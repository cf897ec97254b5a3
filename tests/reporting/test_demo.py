"""Tests of the `glie demo` command, its server and its page."""

import http.client
import json
import re
import signal
import subprocess
import sys
import threading

import pytest
from browser import chromium, page  # noqa: F401

import glie
from glie.reporting.demo.pane import Pane
from glie.reporting.demo.server import LOOPBACK, MAX_BODY_BYTES, create_listener, create_server
from glie.reporting.demo.session import Session

JSON_HEADERS = {"Content-Type": "application/json"}
STEP_COMMAND = json.dumps({"command": "run_steps", "steps": 1})


@pytest.fixture
def session():
    return Session(glie.problem("cliff-walking"))


@pytest.fixture
def port(session):
    with create_listener(0) as listener:
        host, port = listener.getsockname()
        assert host == "127.0.0.1"
        http_server = create_server(session)
        thread = threading.Thread(target=http_server.run, args=[[listener]])
        thread.start()
        yield port
        http_server.should_exit = True
        thread.join()


def send_request(port, path, body=None, headers=JSON_HEADERS):
    connection = http.client.HTTPConnection(LOOPBACK, port)
    connection.request("GET" if body is None else "POST", path, body, headers)
    response = connection.getresponse()
    response.text = response.read().decode()
    connection.close()
    return response


def test_server_rejects_foreign_origins_hosts_and_invalid_bodies(port, session):
    for status, body, headers in [
        (400, STEP_COMMAND, {"Host": f"other.example:{port}"}),
        (400, STEP_COMMAND, {"Host": f"localhost.other.example:{port}"}),
        (403, STEP_COMMAND, {"Origin": "http://other.example"}),
        (403, STEP_COMMAND, {"Origin": f"http://{LOOPBACK}:{port + 1}"}),
        (403, STEP_COMMAND, {"Origin": "null"}),
        (415, STEP_COMMAND, {"Content-Type": "text/plain"}),
        (413, STEP_COMMAND + " " * MAX_BODY_BYTES, {}),
        (413, [STEP_COMMAND.encode(), b" " * MAX_BODY_BYTES], {}),
        (400, "{", {}),
        (400, b"\xff", {}),
        (400, "[" * MAX_BODY_BYTES, {}),
        (400, "[]", {}),
        (400, '{"command": "load_map", "text": "S . \\ud800"}', {}),
    ]:
        assert send_request(port, "/command", body, JSON_HEADERS | headers).status == status, (
            body,
            headers,
        )
    assert session.panes[0].learner_state.clock.steps == 0
    same_origin_headers = {"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"}
    assert (
        json.loads(
            send_request(port, "/command", STEP_COMMAND, JSON_HEADERS | same_origin_headers).text
        )["panes"][0]["steps"]
        == 1
    )


def test_server_serves_only_static_files(port):
    assert "default-src 'self'" in send_request(port, "/").headers["Content-Security-Policy"]
    assert send_request(port, "/main.js").headers["Content-Type"].startswith("text/javascript")
    for path in "/server.py", "/../server.py", "/..%2Fserver.py", "/command":
        assert send_request(port, path).status == 404


@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C cannot be sent to one process")
def test_command_serves_map_until_sigint(tmp_path):
    (tmp_path / "room.map").write_text("S . G")
    arguments = [sys.executable, "-m", "glie", "demo", "room.map", "--gamma", "0.5", "--no-browser"]
    with subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = int(re.search(r"http://127\.0\.0\.1:(\d+)/", process.stderr.readline())[1])
            frame = json.loads(send_request(port, "/command", '{"command": "refresh"}').text)
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("", 0)
    assert (frame["grid"]["name"], frame["gamma"]) == ("room.map", 0.5)


def test_command_reports_invalid_port_problem_and_missing_extra(cli, monkeypatch):
    with create_listener(0) as listener:
        assert "in use" in cli("demo", "--port", listener.getsockname()[1]).err
    assert "0 to 65535" in cli("demo", "--port", 70000).err
    assert "got river-swim" in cli("demo", "river-swim").err
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    result = cli("demo")
    assert result.code == 2
    assert 'pip install ".[demo]"' in result.err


class DemoPage:
    def __init__(self, browser_page, port):
        self.page = browser_page
        browser_page.goto(f"http://{LOOPBACK}:{port}/")

    def wait_until_idle(self):
        self.page.wait_for_selector("main[aria-busy=false]")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.wait_until_idle()

    def focus_with_tab(self, selector):
        for _ in range(40):
            self.page.keyboard.press("Tab")
            if self.page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"Tab never reaches {selector}")

    def get_text(self, selector):
        return " ".join(self.page.locator(selector).all_text_contents())


@pytest.fixture
def demo(port, page):  # noqa: F811
    demo_page = DemoPage(page, port)
    demo_page.wait_until_idle()
    return demo_page


def test_page_is_operable_by_keyboard(demo, session):
    assert "optimum: −13" in demo.get_text("#curve")
    demo.press("ArrowRight")
    assert demo.get_text(".side-1 .terms b") == "−50 ← 0 + 0.5 [ −100 + 1 × 0 − 0 ]"
    assert demo.get_text(".side-1 .values span") == "↑ 0 → −50 ↓ 0 ← 0"
    assert demo.page.locator(".side-1 .arrows.tied").count() == 1
    demo.press("Shift+ArrowUp")
    assert "Q at (2, 0)" in demo.get_text(".side-0 .values")

    demo.focus_with_tab(".side-0 [name=alpha]")
    demo.press("Home", "ArrowRight", "Escape", "6")
    assert demo.get_text(".side-1 .terms b") == "−51 ← −50 + 0.02 [ −100 + 1 × 0 − (−50) ]"

    demo.focus_with_tab(".side-1 .method")
    demo.press(*["ArrowDown"] * 4, "Escape", "ArrowUp", "ArrowUp", "s")
    assert session.panes[1].method_name == "sarsa-lambda"
    assert demo.page.locator(".side-1 .trace").count() == 3
    assert demo.page.locator(".side-0 .trace").count() == 0

    demo.press("e")
    assert [pane.learner_state.clock.episodes for pane in session.panes] == [1, 1]
    demo.press(*"+" * 8)
    demo.page.keyboard.press("Space")
    demo.page.locator(".side-0 .counters", has_text=re.compile(r"step [\d.]+M")).wait_for()
    demo.press("r")
    assert demo.get_text("#run") == "Run"
    assert demo.page.locator("#curve .side-0 polyline").get_attribute("points").count(",") > 60


def test_map_editor_accepts_keyboard_and_mouse_input(demo, session):
    demo.press("d", "ArrowRight", "z", "Enter")
    assert "'Z' is not a cell" in demo.get_text("#editor-error")
    demo.press("g", "ArrowDown", "Space")
    demo.page.locator("#canvas .tile").nth(2).click()
    demo.press("Enter")
    assert session.mdp.grid.marks[:2] == ("SG#.#....", ".#..#....")
    assert "optimum: 10" in demo.get_text("#curve")
    assert demo.page.locator("#grid").input_value() == "your drawing"


def test_page_shows_status_while_compiling(port, page, monkeypatch):  # noqa: F811
    compiled = threading.Event()
    monkeypatch.setattr(Pane, "compile", lambda pane: compiled.wait(60))
    demo = DemoPage(page, port)
    page.get_by_text("Compiling Sarsa and Q-learning").wait_for()
    compiled.set()
    demo.wait_until_idle()
    assert not page.locator("#busy").is_visible()


def test_page_escapes_problem_name(session, port, page):  # noqa: F811
    title = "<img src=x onerror=alert(1)>"
    session.__init__(glie.MDP.from_map("S . G", name=title))
    DemoPage(page, port).wait_until_idle()
    assert page.locator("#grid").input_value() == title
    assert page.locator("img").count() == 0


FIND_OVERFLOW_SCRIPT = """() => [document.documentElement, ...document.querySelectorAll(
    "header, .controls, .values, .status, .terms, .description, #legend")]
    .filter((box) => box.scrollWidth > box.clientWidth + 1
        || box.scrollHeight > box.clientHeight + 2)
    .map((box) => box.className || box.tagName)"""


@pytest.mark.parametrize("size", [(1280, 720), (1024, 768)])
def test_layout_does_not_overflow_small_viewports(demo, session, size):
    demo.page.set_viewport_size({"width": size[0], "height": size[1]})
    session.select_method(0, "double-q")
    for grid in "cliff-walking", "windy-stochastic", "gridworld-5x5":
        session.select_grid(grid)
        session.run_steps(30_000)
        demo.press("s")
        assert demo.page.evaluate(FIND_OVERFLOW_SCRIPT) == []
        assert demo.page.locator("#curve").bounding_box()["height"] > 120
