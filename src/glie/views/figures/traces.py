"""From one episode, Sarsa(λ) learns the whole path (Sutton and Barto, Figure 7.4, Example 12.1).

Only the goal has a reward. Each agent observes the same fixed path, which is not the book's.
"""

import numpy as np
from matplotlib.figure import Figure

import glie
from glie import plots

MAP = """
    gamma: 1
    step: 0
    goal: 1

    . . . . . . . . . .
    . . . . . . . . . .
    . . . . . . . . . .
    . S . . . . . . . .
    . . . . . . G . . .
    . . . . . . . . . .
    . . . . . . . . . .
"""
MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
PATH = "right right up up right right down right right right down down down down left left up up"
METHODS = {
    "One-step Sarsa": glie.Sarsa(alpha=1),
    "10-step Sarsa": glie.NStepSarsa(alpha=1, n=10),
    "Sarsa(λ), λ = 0.9": glie.SarsaLambda(alpha=1, lam=0.9),
}


def compute() -> dict[str, glie.Agent]:
    grid = glie.MDP.from_map(MAP)
    agents = {}
    for name, method in METHODS.items():
        agent = glie.Agent(method, states=grid.states, actions=MOVES, gamma=1)
        agents[name] = agent
        state = 3, 1
        for action in PATH.split():
            next_state = state[0] + MOVES[action][0], state[1] + MOVES[action][1]
            at_goal = next_state == (4, 6)
            agent.observe(state, action, float(at_goal), next_state, terminated=at_goal)
            state = next_state
    return agents


def draw(agents: dict[str, glie.Agent]) -> Figure:
    grid = glie.MDP.from_map(MAP)
    figure, axes = plots.figure(2, 2, (12, 8.8))
    figure.suptitle("The action values that one episode raises, α = 1", size=15)
    path_ax, *method_axes = axes.flat
    visits = agents["One-step Sarsa"].visits
    plots.policy(grid, q=np.where(visits, 0, -np.inf), ax=path_ax)
    path_ax.set_title("The path taken")
    for ax, (name, agent) in zip(method_axes, agents.items(), strict=True):
        positive_q = np.where(agent.q > 0, agent.q, -np.inf)
        v = np.where(agent.v > 0, agent.v, np.nan)
        plots.values(
            grid,
            v=v,
            q=positive_q,
            ax=ax,
            limits=(0, 1),
            numbers=False,
            colourbar=ax is method_axes[-1],
        )
        ax.set_title(name)
    for ax in axes.flat:
        ax.set(xticks=[], yticks=[], xlabel="", ylabel="")
    return figure
