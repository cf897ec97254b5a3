"""The time per step of each method, against Q-learning, a JAX Sarsa(λ) and a NumPy Q-learning."""

from collections.abc import Callable, Iterator
from statistics import geometric_mean

import numpy as np
from families import create_sparse_mdp
from harness import Row, create_mean_row, require, require_same_mean, time_jobs
from scipy import sparse
from sweep_peers import ALPHA, EPSILON, create_jax_sarsa_lambda_job

import glie

PROBLEMS = "Taxi-v4", "CliffWalking-v1", "FrozenLake8x8-v1"
STEPS = 5_000_000
PLANNING_STEPS = 5
LAMBDA = 0.9
RATES = {"alpha": ALPHA, "epsilon": EPSILON}
TRACE_SETTINGS = {"lam": LAMBDA, **RATES}
MAX_COST_RATIOS = [
    (glie.Sarsa(**RATES), 2),
    (glie.ExpectedSarsa(**RATES), 2),
    (glie.DoubleQ(**RATES), 2),
    (glie.DynaQ(planning_steps=PLANNING_STEPS, **RATES), 2),
    (glie.TD(alpha=ALPHA), 2),
    (glie.NStepSarsa(n=8, **RATES), 5),
    (glie.SarsaLambda(**TRACE_SETTINGS), 5),
    (glie.SarsaLambda(trace="accumulating", **TRACE_SETTINGS), 5),
    (glie.SarsaLambda(trace="true-online", **TRACE_SETTINGS), 5),
    (glie.SarsaLambda(view="forward", **TRACE_SETTINGS), 5),
    (glie.QLambda(**TRACE_SETTINGS), 5),
    (glie.MCControl(**RATES), 5),
    (glie.MCControl(off_policy=True, epsilon=EPSILON), 5),
    (glie.MCPolicyIteration(**RATES), 5),
    (glie.MCPrediction(), 5),
    (glie.TD(alpha=ALPHA, n=8), 5),
    (glie.TD(alpha=ALPHA, lam=LAMBDA), 5),
    (glie.ExpectedDyna(**RATES), None),
    (glie.ExpectedDyna(), None),
]
"""Each method, and the limit on its time per update as a multiple of Q-learning's."""
MDP_SHAPES = {
    "100 states": (100, 4, 3),
    "1,000 actions": (100, 1000, 3),
    "300 outcomes a pair": (1000, 4, 300),
    "a million states": (1_000_000, 4, 3),
}


def create_job(mdp: glie.MDP, method: object, steps: int = STEPS) -> Callable[[], object]:
    """Prediction evaluates the optimal ε-greedy policy, so its steps resemble Q-learning's."""
    policy = None
    if isinstance(method, glie.Prediction):
        uniform = mdp.legal / mdp.legal.sum(axis=1, keepdims=True)
        policy = (1 - EPSILON) * glie.solve(mdp).policy.to_array() + EPSILON * uniform
    return lambda: glie.learn(mdp, method, steps=steps, policy=policy).curve


def compare_with_q_learning(
    name: str, mdps: list[glie.MDP], method: object, max_ratio: float | None
) -> Row:
    updates_per_step = 1 + PLANNING_STEPS if isinstance(method, glie.DynaQ) else 1
    ratios = []
    for mdp in mdps:
        seconds, baseline_seconds = time_jobs(
            create_job(mdp, method), create_job(mdp, glie.QLearning(**RATES)), rounds=3
        )
        ratios.append(seconds / updates_per_step / baseline_seconds)
    return Row(
        f"{name}, times Q-learning's cost",
        geometric_mean(ratios),
        at_most=max_ratio,
        detail=", ".join(f"{ratio:.2f}" for ratio in ratios),
    )


def compare_with_jax(mdp: glie.MDP, seed_count: int = 64, steps: int = 20_000) -> Row:
    method = glie.SarsaLambda(**TRACE_SETTINGS)
    run_jax = create_jax_sarsa_lambda_job(mdp, seed_count, steps, LAMBDA)
    online_rewards = [
        glie.learn(mdp, method, steps=steps, seed=seed, points=1).curve["online_reward"][0]
        for seed in range(seed_count)
    ]
    require_same_mean(online_rewards, run_jax(), f"online reward on {mdp.name}")
    total_steps = seed_count * steps
    seconds, jax_seconds = time_jobs(create_job(mdp, method, total_steps), run_jax, rounds=3)
    millions = total_steps / 1e6
    detail = f"{millions / seconds:.0f}M and {millions / jax_seconds:.1f}M steps a second"
    return Row(f"Sarsa(λ) on {mdp.name}, times JAX", jax_seconds / seconds, detail=detail)


def create_ring(state_count: int) -> glie.MDP:
    """No state repeats within a trace, so the number of active traces is the same at any size."""
    pairs = np.arange(4 * state_count)
    next_states = (pairs // 4 + 1 + pairs % 4) % state_count
    transitions = sparse.csr_array((np.ones(len(pairs)), (pairs, next_states)))
    rewards = np.random.default_rng(0).random((state_count, 4))
    return glie.MDP.from_arrays(transitions, rewards, gamma=0.99, start=0)


def measure_step_nanoseconds(mdp: glie.MDP, method: object, steps: int, rounds: int) -> float:
    runs = (glie.learn(mdp, method, steps=steps, points=1) for _ in range(rounds))
    return min(run.seconds for run in runs) / steps * 1e9


def benchmark_trace_scaling() -> Iterator[Row]:
    """Every method slows down when its tables exceed the CPU caches, so Sarsa is the baseline."""
    mdps = create_ring(1000), create_ring(1_000_000)
    small_ns, large_ns, small_sarsa_ns, large_sarsa_ns = (
        measure_step_nanoseconds(mdp, method, STEPS, rounds=3)
        for method in (glie.SarsaLambda(**TRACE_SETTINGS), glie.Sarsa(**RATES))
        for mdp in mdps
    )
    comparison = "a million states over a thousand"
    yield Row(
        f"Sarsa(λ) a step, {comparison}",
        large_ns / small_ns,
        detail=f"{large_ns:.0f} and {small_ns:.0f} ns",
    )
    yield Row(
        f"Its cost beyond Sarsa's, {comparison}",
        (large_ns - large_sarsa_ns) / (small_ns - small_sarsa_ns),
        at_most=1.5,
        detail=f"Sarsa takes {large_sarsa_ns:.0f} and {small_sarsa_ns:.0f} ns",
    )


def benchmark_mdp_shapes() -> Iterator[Row]:
    for name, shape in MDP_SHAPES.items():
        mdp = create_sparse_mdp(*shape)
        default_ns = measure_step_nanoseconds(mdp, None, 4 * STEPS, rounds=1)
        q_learning_ns = measure_step_nanoseconds(mdp, glie.QLearning(**RATES), 4 * STEPS, rounds=1)
        detail = f"Q-learning: {q_learning_ns:.0f}"
        yield Row(f"The default on {name}, ns a step", default_ns, detail=detail)


def compare_agent_with_numpy(steps: int = 200_000) -> Row:
    next_states = np.random.default_rng(0).integers(50, size=(50, 4)).tolist()

    def run_agent() -> np.ndarray:
        agent = glie.Agent(glie.QLearning(**RATES), actions=4, states=50, gamma=0.5, seed=0)
        state = 0
        for _ in range(steps):
            action = agent.act(state)
            next_state = next_states[state][action]
            agent.observe(state, action, next_state / 50, next_state)
            state = next_state
        return agent.q

    def run_numpy() -> np.ndarray:
        q = np.zeros((50, 4))
        rng = np.random.default_rng(0)
        state = 0
        for _ in range(steps):
            action = rng.integers(4) if rng.random() < EPSILON else q[state].argmax()
            next_state = next_states[state][action]
            target = next_state / 50 + 0.5 * q[next_state].max()
            q[state, action] += ALPHA * (target - q[state, action])
            state = next_state
        return q

    require(abs(run_agent().max() - run_numpy().max()) < 1e-3, "the highest Q")
    seconds, numpy_seconds = time_jobs(run_agent, run_numpy)
    detail = f"{seconds / steps * 1e6:.2f} and {numpy_seconds / steps * 1e6:.2f} µs a step"
    return Row("Agent, times a NumPy Q-learner", numpy_seconds / seconds, at_least=1, detail=detail)


def rows() -> Iterator[Row]:
    mdps = [glie.problem(name) for name in PROBLEMS]
    for method, max_ratio in MAX_COST_RATIOS:
        yield compare_with_q_learning(str(method), mdps, method, max_ratio)
    yield compare_with_q_learning(
        "thompson on 10 arms", [glie.problem("testbed")], glie.Thompson(), 2
    )
    jax_rows = [compare_with_jax(mdp) for mdp in mdps]
    yield from jax_rows
    yield create_mean_row("Sarsa(λ), times JAX", jax_rows, at_least=4)
    yield from benchmark_trace_scaling()
    yield from benchmark_mdp_shapes()
    yield compare_agent_with_numpy()
