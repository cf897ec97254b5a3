"""The planners' regret, and the speed of MCTS against OpenSpiel's C++ MCTSBot."""

import functools
import runpy
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

import families
import numpy as np
import pyspiel
from harness import Row, require, time_jobs

import glie

COMPARISON_CAVEAT = "OpenSpiel searches for both players, glie against a random opponent"
UNIFORM_POLICY_VALUE = 0.296825


def list_free_cells(state):
    return [cell for cell in range(9) if not (state[0] | state[1]) >> cell & 1]


def repeat_search(search, repeat_count):
    return lambda: [search() for _ in range(repeat_count)]


def wrap_as_simulator(mdp):
    """Return a simulator that samples the MDP, so planners cannot read its probabilities."""
    offsets, next_states, probabilities, rewards, terminated, _ = mdp.outcomes.get_columns()
    cumulative = probabilities.cumsum()
    action_count = len(mdp.actions)
    preceding_mass = np.append(0, cumulative)
    legal_counts = mdp.legal.sum(axis=1)
    legal_first = np.argsort(~mdp.legal, axis=1, kind="stable")

    def step(state, action, rng):
        entry = offsets[state * action_count + action]
        last = offsets[state * action_count + action + 1] - 1
        threshold = preceding_mass[entry] + rng.random()
        while entry < last and cumulative[entry] < threshold:
            entry += 1
        return int(next_states[entry]), rewards[entry], terminated[entry]

    def get_legal_actions(state):
        return legal_first[state, : legal_counts[state]]

    return glie.Simulator(
        step, start=int(mdp.start.argmax()), actions=get_legal_actions, gamma=mdp.gamma
    )


def measure_regrets(state_count: int = 30) -> Iterator[Row]:
    problems = {
        name: glie.problem(name)
        for name in (
            "Taxi-v4",
            "FrozenLake8x8-v1",
            "CliffWalkingSlippery-v1",
            "inventory",
            "gambler",
        )
    }
    problems["a river of 30"] = families.create_river(30)
    problems["an admission queue"] = families.create_admission_queue(40, 0.999)
    problems["a random MDP"] = families.create_random_mdp(500, 8, 5, 0.95, seed=7)
    for name, mdp in problems.items():
        simulator = wrap_as_simulator(mdp)
        q = mdp.sign * glie.solve(mdp, tol=1e-9).q
        decision_states = np.flatnonzero(~mdp.terminal & (mdp.legal.sum(axis=1) > 1))
        states = np.random.default_rng(1).choice(decision_states, state_count).tolist()
        gaps = q[states].max(axis=1, keepdims=True) - q[states]
        uniform_regret = np.mean(gaps, axis=1, where=mdp.legal[states]).sum()
        for method in (glie.GraphSearch(), glie.MCTS()):
            plans = [glie.plan(simulator, state, method, seed=state) for state in states]
            plan_regrets = gaps[range(state_count), [plan.action for plan in plans]]
            contender_regrets = [
                gap[[*plan.contenders]].min() for gap, plan in zip(gaps, plans, strict=True)
            ]
            yield Row(
                f"{method.name} on {name} as a simulator: regret / a random action's",
                plan_regrets.sum() / uniform_regret,
                at_most=0.05 if method.name == "graph-search" else None,
                detail=f"optimal in {np.mean(plan_regrets < 1e-8):.0%}, among the contenders in "
                f"{np.mean(np.array(contender_regrets) < 1e-8):.0%}, "
                f"{np.median([plan.seconds for plan in plans]):.3f} s a decision",
            )


def rows() -> Iterator[Row]:
    yield from measure_regrets()
    yield from compare_with_open_spiel()


def compare_with_open_spiel() -> Iterator[Row]:
    game = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "tic_tac_toe.py"))["game"]
    open_spiel_game = pyspiel.load_game("tic_tac_toe")
    initial_state = open_spiel_game.new_initial_state()
    bots = [pyspiel.make_uniform_random_bot(player, player) for player in range(2)]
    open_spiel_value = mean(
        pyspiel.evaluate_bots(initial_state.clone(), bots, 0)[0] for _ in range(100_000)
    )
    values = open_spiel_value, glie.evaluate(game, "uniform", episodes=200_000).value
    require(
        all(abs(value - UNIFORM_POLICY_VALUE) < 0.01 for value in values),
        "the value of random play",
    )

    list_simulator = glie.Simulator(game.step, start=(0, 0), actions=list_free_cells, gamma=1)
    for problem, simulations in (
        *((game, simulations) for simulations in (1000, 10_000, 100_000, 1_000_000)),
        (list_simulator, 100_000),
    ):
        evaluator = pyspiel.RandomRolloutEvaluator(1, 0)
        bot = pyspiel.MCTSBot(open_spiel_game, evaluator, 2.0, simulations, 10_000, False, 0, False)
        planner = glie.Planner(problem, glie.MCTS(simulations=simulations, reuse=False))
        searches = (
            functools.partial(planner.plan, (0, 0)),
            functools.partial(bot.mcts_search, initial_state),
        )
        counts = sum(searches[0]().visits.values()), searches[1]().explore_count
        require(counts == (simulations, simulations), "the number of simulations")
        repeat_count = max(200_000 // simulations, 1)
        seconds = time_jobs(
            *(repeat_search(search, repeat_count) for search in searches), clock=time.process_time
        )
        speeds = [f"{repeat_count * simulations / elapsed / 1e6:.1f}M/s" for elapsed in seconds]
        variant = "" if problem is game else ", actions built as a list"
        yield Row(
            f"MCTS against OpenSpiel, {simulations:,} simulations{variant}",
            seconds[1] / seconds[0],
            at_least=2 if problem is game else None,
            detail=f"{' against '.join(speeds)}; {COMPARISON_CAVEAT}",
        )
