"""Runs, agents and sweeps that a release freezes, so that later releases can continue them.

    PYTHONPATH=RELEASE/src python tests/resume_cases.py tests/saved/format-N/resume [NAME ...]

This uses documented names only, so it runs under any release. Beside the files, `expected.npz`
holds the values that the same release reached when it continued each run and agent.

Frozen files identify the problems and the rule below by their code. Add cases, and edit none.
"""

import sys
from pathlib import Path

import gymnasium
import numpy as np

import glie

SAVED_STEPS = 4501
TOTAL_STEPS = 9000


def list_corridor_outcomes(state, action):
    target = min(state + action, 6)
    yield 0.7, target, 3.0 if target == 6 else -0.1 * abs(action), target == 6
    yield 0.3, max(state - 1, 0), -0.2, False


def list_corridor_actions(state):
    return [1, 2] if state == 0 else [-1, 1, 2]


def create_corridor():
    return glie.MDP.from_function(
        list_corridor_outcomes, start=0, actions=list_corridor_actions, gamma=0.9
    )


def create_wide_table():
    return glie.MDP.from_function(list_corridor_outcomes, start=0, actions=range(20), gamma=0.9)


def list_bandit_outcomes(state, action):
    return [(0.4 + 0.1 * action, 0, 1.0, True), (0.6 - 0.1 * action, 0, 0.0, True)]


def create_bandit():
    return glie.MDP.from_function(list_bandit_outcomes, start=0, actions=range(3), gamma=1)


def step_corridor(state, action, rng):
    if rng.random() < 0.3:
        return max(state - 1, 0), -0.2, False
    target = min(state + action, 6)
    return target, 3.0 if target == 6 else -0.1 * abs(action), target == 6


def create_simulator(compile=True):
    return glie.Simulator(
        step_corridor, start=0, actions=list_corridor_actions, gamma=0.9, compile=compile
    )


def step_line(position, action, rng):
    position = min(max(position + 0.2 * action + rng.normal(0, 0.05), -1.0), 1.0)
    return position, -abs(position), position == 1.0


def create_line():
    return glie.Simulator(step_line, start=-0.5, actions=[-1, 1], gamma=0.9, time_limit=30)


class LineEnv(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = -0.5
        return np.array([self.position]), {}

    def step(self, action):
        self.position, reward, terminated = step_line(self.position, 2 * action - 1, self.np_random)
        return np.array([self.position]), reward, terminated, False, {}


def create_line_environment():
    return gymnasium.wrappers.TimeLimit(LineEnv(), 30)


def create_wrapped_export():
    return gymnasium.wrappers.ClipReward(glie.to_gymnasium(create_corridor()), -1, 1)


class Momentum(glie.Method):
    """A user's rule, with a number, an array, a table and counts of its own."""

    decay: float = 0.5

    def prepare(self, setup):
        super().prepare(setup)
        self.alias = self.q
        self.count = 0
        self.velocity = np.zeros((setup.states, setup.actions))
        self.slow = setup.action_values(self.step_size)
        self.updates = setup.counts()

    def learn(self, step):
        state, action = step.state, step.action
        target = step.reward + step.discount * self.slow.max(step.next_state)
        error = target - self.alias.value(state, action)
        self.count += 1
        self.velocity[state, action] = self.decay * self.velocity[state, action] + error
        rate = 1 / (5 + self.updates.add(state, action) + self.count % 3)
        self.q.add(state, action, rate * self.velocity[state, action])
        self.slow.update(state, action, self.q.value(state, action))


class DynaSubclass(glie.DynaQ):
    """A user's class that inherits the saved state of a built-in method."""

    memory: int = 2


RATES = {"alpha": 0.1, "epsilon": 0.2}
ONE_STEP_POLICY = dict.fromkeys(range(7), 1)
OFF_POLICY = {"policy": ONE_STEP_POLICY, "behaviour": "uniform"}

RUNS = {
    "default": (create_corridor, None, {}),
    "q-learning": (create_corridor, glie.QLearning(**RATES), {}),
    "sarsa": (create_corridor, glie.Sarsa(alpha="1/N", epsilon="2/N^0.5"), {}),
    "expected-sarsa": (create_corridor, glie.ExpectedSarsa(alpha=0.1, exploration="softmax"), {}),
    "double-q": (create_corridor, glie.DoubleQ(alpha="1/N", exploration="ucb"), {}),
    "dyna-q": (create_corridor, glie.DynaQ(**RATES, memory=3), {}),
    "n-step-sarsa": (create_corridor, glie.NStepSarsa(**RATES, n=3), {}),
    "sarsa-lambda": (create_corridor, glie.SarsaLambda(**RATES, trace="true-online"), {}),
    "q-lambda": (create_corridor, glie.QLambda(**RATES), {}),
    "mc-control": (create_corridor, glie.MCControl(epsilon=0.2, off_policy=True), {}),
    "mc-policy-iteration": (create_corridor, glie.MCPolicyIteration(**RATES), {}),
    "mc-prediction": (create_corridor, glie.MCPrediction(estimate="q"), OFF_POLICY),
    "td": (create_corridor, glie.TD(alpha=0.1, n=2), {"policies": [ONE_STEP_POLICY, "uniform"]}),
    "thompson": (create_bandit, glie.Thompson(), {}),
    "wide": (create_wide_table, glie.QLearning(**RATES), {}),
    "user-rule": (create_corridor, Momentum(**RATES), {}),
    "simulator": (create_simulator, None, {}),
    "interpreted": (lambda: create_simulator(compile=False), glie.TD(alpha=0.1), OFF_POLICY),
    "gymnasium": (lambda: "Blackjack-v1", glie.QLearning(**RATES), {}),
    "wrapped-export": (create_wrapped_export, glie.QLearning(**RATES), {}),
    "tiles": (create_line, None, {}),
    "live-tiles": (create_line_environment, None, {}),
}
"""For each name: a function that creates the problem, the method, and arguments of `learn`."""

AGENTS = {
    "default-agent": (None, {"actions": [-1, 1, 2]}),
    "trace-agent": (glie.SarsaLambda(**RATES), {"actions": [-1, 1, 2], "states": 7}),
    "tile-agent": (None, {"actions": [-1, 1], "states": LineEnv.observation_space}),
    "subclass-agent": (DynaSubclass(**RATES), {"actions": [-1, 1, 2], "states": 7}),
    "user-agent": (Momentum(**RATES), {"actions": [-1, 1, 2]}),
}

SWEEPS = {
    "table-sweep": (create_corridor, [glie.QLearning(**RATES), glie.ExpectedDyna()], {}),
    "prediction-sweep": (create_corridor, glie.TD(alpha=0.1), {"policy": "uniform"}),
    "default-rate-sweep": (create_corridor, "q-learning", {"keep": "values"}),
    "simulator-sweep": (create_simulator, None, {}),
}


def learn_case(name, steps, **files):
    create_problem, method, arguments = RUNS[name]
    return glie.learn(create_problem(), method, steps=steps, seed=3, points=5, **files, **arguments)


def drive_agent(agent, state, steps):
    """Take `steps` steps from `state`, and return the state that was reached."""
    is_continuous = len(agent.actions) == 2
    rng = np.random.default_rng(agent.steps)
    for _ in range(steps):
        legal = None if is_continuous else list_corridor_actions(state)
        action = agent.act(state, legal)
        step = step_line if is_continuous else step_corridor
        next_state, reward, terminated = step(state, action, rng)
        legal = None if is_continuous else list_corridor_actions(next_state)
        agent.observe(state, action, reward, next_state, terminated, legal=legal)
        state = 0 if terminated else next_state
    return state


def sweep_case(name, directory, seeds):
    create_problem, methods, arguments = SWEEPS[name]
    return glie.sweep(
        create_problem(),
        methods,
        seeds=seeds,
        steps=300,
        points=2,
        out=directory,
        workers=1,
        **arguments,
    )


def freeze_case(name, directory):
    """Save one case in `directory`, and return what continuing it gives."""
    path = directory / f"{name}.npz"
    if name in RUNS:
        learn_case(name, SAVED_STEPS, checkpoint=path)
        return {name: learn_case(name, TOTAL_STEPS, resume=path).v}
    if name in AGENTS:
        method, arguments = AGENTS[name]
        agent = glie.Agent(method, gamma=0.9, seed=3, **arguments)
        state = drive_agent(agent, 0, 101)
        agent.save(path)
        drive_agent(agent, state, 200)
        return {name: agent.v, f"{name}.state": state}
    sweep_case(name, directory / name, seeds=2)
    (directory / name / ".sweep.lock").unlink(missing_ok=True)
    return {}


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    output_directory.mkdir(parents=True)
    expected = {}
    for case in sys.argv[2:] or [*RUNS, *AGENTS, *SWEEPS]:
        expected |= freeze_case(case, output_directory)
    np.savez_compressed(output_directory / "expected.npz", **expected)
