"""Every executor gives the results of a single thread."""

import importlib
import os
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import pytest
from sweep_helpers import Q_LEARNING, USER_MODULE_TEMPLATE, assert_same_results

import glie
from glie.core.errors import ConfigurationError
from glie.experiments import plan, worker

OPTIONS = {
    "problems": "cliff-walking",
    "methods": Q_LEARNING,
    "seeds": 60,
    "steps": 20_000,
    "points": 5,
}


@pytest.fixture(autouse=True)
def _use_small_blocks(monkeypatch):
    monkeypatch.setattr(plan, "_MAX_BLOCK_RUNS", 3)
    monkeypatch.setattr(plan, "_MAX_SIMULATOR_BLOCK_RUNS", 1)


def test_results_do_not_depend_on_thread_count():
    assert_same_results(glie.sweep(**OPTIONS, workers=3), glie.sweep(**OPTIONS, workers=1))


class RecordingExecutor(ThreadPoolExecutor):
    """With `is_remote`, tasks use another plan ID, as if they ran in another process."""

    def __init__(self, is_remote):
        super().__init__(1)
        self.id_prefix = "remote-" if is_remote else ""
        self.payload_count = 0

    def submit(self, function, plan_id, block, payload):
        if payload is not None:
            self.payload_count += 1
        return super().submit(function, self.id_prefix + plan_id, block, payload)


@pytest.mark.parametrize(("is_remote", "expected_count"), [(False, 0), (True, 1)])
def test_plan_is_sent_once_and_only_to_a_worker_that_lacks_it(is_remote, expected_count):
    with RecordingExecutor(is_remote) as pool:
        assert_same_results(glie.sweep(**OPTIONS, executor=pool), glie.sweep(**OPTIONS, workers=1))
    assert pool.payload_count == expected_count
    with pytest.raises(glie.GlieError, match="accepts no more tasks"):
        glie.sweep(**OPTIONS, executor=pool)


def test_interrupt_cancels_running_blocks():
    def interrupt(share, run_count):
        raise KeyboardInterrupt

    problems = {"short": glie.problem("cliff-walking", time_limit=1), "long": "cliff-walking"}
    thread_count = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        glie.sweep(
            problems, Q_LEARNING, seeds=1, episodes=1e7, workers=2, progress=interrupt, points=1
        )
    assert threading.active_count() == thread_count
    assert not worker._local_runners


class DecayingEnv(gymnasium.Env):
    """Its reward decays across resets. Seed 2 kills any process but `safe_pid`."""

    observation_space = gymnasium.spaces.Discrete(1)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, safe_pid):
        self.step_count = 0
        self.safe_pid = safe_pid

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed == 2 and os.getpid() != self.safe_pid:
            os._exit(1)
        return 0, {}

    def step(self, action):
        self.step_count += 1
        return 0, action + self.np_random.random() - self.step_count / 100, True, False, {}


def test_process_crash_fails_only_its_own_run():
    options = {"seeds": 4, "steps": 60, "keep": "values"}
    in_process = glie.sweep(DecayingEnv(os.getpid()), Q_LEARNING, **options, workers=1)
    in_workers = glie.sweep(DecayingEnv(os.getpid()), Q_LEARNING, **options, workers=2)
    assert in_workers.failures["seed"].to_list() == [2]
    assert "process died" in in_workers.failures["failure"][0]
    assert in_workers.runs.remove(seed=2).equals(in_process.runs.remove(seed=2))
    run = glie.learn(DecayingEnv(os.getpid()), Q_LEARNING, steps=60, seed=3)
    assert in_workers.values.filter(seed=3)["q"].to_list() == run.q[0].tolist()


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "dashboard_address": None}
    status_page = {"scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, **loopback, **status_page
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


def test_cluster_results_are_unchanged_when_a_worker_is_killed(client):
    expected = glie.sweep(**OPTIONS, workers=1)
    assert_same_results(glie.sweep(**OPTIONS, executor=client.scheduler.address), expected)
    old_pids = client.run(os.getpid)

    def kill_one_worker(share, run_count):
        if run_count == 15:
            os.kill(min(old_pids.values()), signal.SIGKILL)

    assert_same_results(glie.sweep(**OPTIONS, executor=client, progress=kill_one_worker), expected)
    while len(new_pids := client.run(os.getpid, on_error="ignore")) < 2:
        time.sleep(0.1)
    assert len(set(new_pids.values()) & set(old_pids.values())) == 1
    cached_plan_counts = client.run(
        lambda: len(importlib.import_module("glie.experiments.worker")._cached_runners)
    )
    assert not any(cached_plan_counts.values())


def test_workers_do_not_need_user_source_files(client, tmp_path, monkeypatch):
    file = tmp_path / "own_corridor.py"
    file.write_text(USER_MODULE_TEMPLATE.format(prize=1.0, compiled=True))
    monkeypatch.syspath_prepend(tmp_path)
    user_module = importlib.import_module(file.stem)
    file.unlink()
    method = user_module.Damped(alpha=0.25, epsilon=0.2)
    options = {"seeds": 4, "steps": 400}
    try:
        expected = glie.sweep(user_module.corridor, method, **options, workers=2, keep="values")
        assert_same_results(
            glie.sweep(user_module.corridor, method, **options, executor=client), expected
        )
    finally:
        del sys.modules[file.stem]
    run = glie.learn(user_module.corridor, method, steps=400, seed=3)
    assert expected.values.filter(seed=3)["q"].to_list() == run.to_frame()["q"].to_list()


def test_library_missing_on_workers_stops_the_sweep(client):
    class Unloadable:
        def __reduce__(self):
            return importlib.import_module, ("a_library_that_workers_lack",)

    env = DecayingEnv(os.getpid())
    env.handle = Unloadable()
    with pytest.raises(ConfigurationError, match=r"cannot load the sweep.*a_library_that"):
        glie.sweep(env, Q_LEARNING, seeds=2, steps=10, executor=client)


def test_closed_client_stops_the_sweep(client):
    closing_client = type(client)(client.scheduler.address, set_as_default=False)
    with pytest.raises(glie.GlieError, match=r"executor|scheduler"):
        glie.sweep(**OPTIONS, executor=closing_client, progress=lambda *_: closing_client.close())


def test_losing_every_worker_stops_the_sweep_and_keeps_finished_runs(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("glie.experiments.cluster._NO_WORKERS_TIMEOUT_SECONDS", 0.1)
    with (
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            processes=False,
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):

        def remove_workers(share, run_count):
            if run_count == 6:
                client.sync(cluster.workers[0].close)

        with pytest.raises(glie.GlieError, match="has had no workers"):
            glie.sweep(**OPTIONS, executor=client, progress=remove_workers, out=tmp_path)
    assert 6 <= len(glie.load(tmp_path).runs) < 60
    assert_same_results(glie.sweep(**OPTIONS, out=tmp_path), glie.sweep(**OPTIONS, workers=1))


def test_missing_dask_error_has_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "glie.experiments.cluster", raising=False)
    with pytest.raises(ConfigurationError, match=r"pip install .*\[cluster\]"):
        importlib.import_module("glie.experiments.cluster")


def test_unreachable_scheduler_raises_configuration_error(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("glie.experiments.cluster._CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        with pytest.raises(ConfigurationError, match="Cannot reach a Dask scheduler"):
            glie.sweep(**OPTIONS, executor=f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}")
