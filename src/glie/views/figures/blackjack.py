"""Monte Carlo control finds blackjack's best policy and values (Sutton and Barto, Figure 5.2).

The book gives no number of episodes. Two states have tiny action gaps: with no usable ace, 12
against a 4 (by 0.002) and 16 against a 10 (by 0.006). Each suboptimal action of the run is marked.
Here 21 with a usable ace is always a natural, so that row is worth more than the book's.
"""

from matplotlib.figure import Figure

import glie
from glie import plots


def compute(episodes: int = 50_000_000) -> glie.Run:
    method = glie.MCControl(exploring_starts=True, epsilon=0, alpha="1/N")
    return glie.learn("blackjack", method, episodes=episodes)


def draw(run: glie.Run) -> Figure:
    figure, axes = plots.figure(2, 2, (11, 8.4))
    figure.suptitle(
        f"Blackjack by Monte Carlo with exploring starts, {run.episodes:,} episodes", size=15
    )
    solution = glie.solve("blackjack")
    for ace, (policy_ax, values_ax) in zip((1, 0), axes, strict=True):
        plots.policy(run, at={"Usable ace": ace}, ax=policy_ax)
        plots.values(run, at={"Usable ace": ace}, ax=values_ax, limits=(-1, 1))
        for total, dealer, state_ace in run.states:
            state = total, dealer, state_ace
            probabilities = run.policy.probabilities(state)
            optimal_share = sum(probabilities[action] for action in solution.optimal_actions(state))
            if state_ace == ace and optimal_share < 1:
                policy_ax.text(dealer, total, "not\nbest", ha="center", va="center", color="white")
        for ax, title in ((policy_ax, "Policy"), (values_ax, "Value")):
            ax.set_xticks(range(1, 11), ["A", *range(2, 11)])
            ax.set_title(f"{title}, with {'a' if ace else 'no'} usable ace")
    return figure
