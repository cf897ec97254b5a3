"""The methods that the demo lists, and the symbolic form of their updates."""

from typing import NamedTuple

from glie.methods.dyna import DynaQ, ExpectedDyna
from glie.methods.method import Method
from glie.methods.monte_carlo import MCControl
from glie.methods.q_learning import DoubleQ, ExpectedSarsa, QLambda, QLearning
from glie.methods.sarsa import NStepSarsa, Sarsa, SarsaLambda
from glie.methods.traces import TraceSettings
from glie.problems.tabular.mdp import MDP
from glie.reporting.demo.instrumentation import InstrumentedMethod, StepRecorder
from glie.runtime.loop import NO_ACTION_SELECTED


class MethodEntry(NamedTuple):
    title: str
    method: type[Method]
    bootstrap_symbol: str | None
    """The symbol of the bootstrap value, or None if the target is a return, G."""
    description: str
    """In both templates, `q` is the updated table and `other` is Double Q's other table."""

    @property
    def uses_traces(self) -> bool:
        return issubclass(self.method, TraceSettings)


_SARSA_BOOTSTRAP = "Q(S′,A′)"
_MAX_BOOTSTRAP = "max Q(S′,·)"
_TRACE_DESCRIPTION = "Each pair is also updated in proportion to its trace."
DEMO_METHODS = {
    entry.method.name: entry
    for entry in (
        MethodEntry(
            "Sarsa", Sarsa, _SARSA_BOOTSTRAP, "It learns from the action that it chooses next."
        ),
        MethodEntry(
            "Q-learning",
            QLearning,
            _MAX_BOOTSTRAP,
            "It learns from the best next action, taken or not.",
        ),
        MethodEntry(
            "Expected Sarsa", ExpectedSarsa, "Σ π Q(S′,·)", "π is the ε-greedy policy in S′."
        ),
        MethodEntry(
            "Double Q",
            DoubleQ,
            "{other}(S′,A*)",
            "A* is the best in S′ by {q}. The grid shows the mean of Q₁ and Q₂.",
        ),
        MethodEntry(
            f"{NStepSarsa().n}-step Sarsa",
            NStepSarsa,
            None,
            f"G is up to {NStepSarsa().n} rewards from S, then the value of the pair reached.",
        ),
        MethodEntry("Sarsa(λ)", SarsaLambda, _SARSA_BOOTSTRAP, _TRACE_DESCRIPTION),
        MethodEntry(
            "Watkins’s Q(λ)",
            QLambda,
            _MAX_BOOTSTRAP,
            "Traced pairs are also updated. Exploring resets the traces.",
        ),
        MethodEntry(
            "Monte Carlo", MCControl, None, "G is the return from S to the end of the episode."
        ),
        MethodEntry(
            "Dyna-Q",
            DynaQ,
            _MAX_BOOTSTRAP,
            f"Then it replays {DynaQ().planning_steps} stored steps.",
        ),
        MethodEntry(
            "Expected Dyna",
            ExpectedDyna,
            _MAX_BOOTSTRAP,
            "It also periodically sweeps its learned model.",
        ),
    )
}
_TABLE_NAMES = (("Q", "Q"), ("Q₁", "Q₂"), ("Q₂", "Q₁"))


def describe_update(
    entry: MethodEntry, instrumented: InstrumentedMethod, mdp: MDP
) -> dict[str, object] | None:
    """Describe the latest update as JSON. A term is an operator or a (symbol, value) pair."""
    recorder = instrumented.recorder
    if not recorder.update_count or (
        entry.bootstrap_symbol and recorder.action == NO_ACTION_SELECTED
    ):
        return None
    # Dyna's real update is its first. Monte Carlo iterates backward, so its last G is the longest.
    update = recorder.last_update if entry.method is MCControl else recorder.first_update
    table_name, other_table_name = _TABLE_NAMES[update.table_index]
    entry_symbol = f"{table_name}(S,A)"
    names: list[tuple[str, str]] = [
        ("S", str(mdp.states[update.state])),
        ("A", str(mdp.actions[update.action])),
    ]
    target: list[str | tuple[str, float | None]] = [("G", update.target)]
    if entry.bootstrap_symbol:
        bootstrap_term = (
            entry.bootstrap_symbol.format(other=other_table_name),
            _recover_bootstrap_value(recorder),
        )
        target = [("R", recorder.reward), "+", ("γ", recorder.gamma), "×", bootstrap_term]
        terminal_suffix = ", the end" if recorder.terminated else ""
        names.append(("S′", f"{mdp.states[recorder.next_state]}{terminal_suffix}"))
    if (
        entry.bootstrap_symbol == _SARSA_BOOTSTRAP
        and instrumented.method.preselected_action != NO_ACTION_SELECTED
    ):
        names.append(("A′", str(mdp.actions[instrumented.method.preselected_action])))
    old_term = entry_symbol, update.old_value
    return {
        "names": names,
        "terms": [
            *((entry_symbol, update.new_value), "←", old_term, "+", ("α", recorder.alpha)),
            *("[", *target, "−", old_term, "]"),
        ],
        "description": entry.description.format(q=table_name),
        "count": recorder.update_count,
        "is_current": recorder.is_current,
    }


def _recover_bootstrap_value(recorder: StepRecorder) -> float | None:
    """Recover the bootstrap value from the target. At γ = 0 it is undetermined: return None."""
    if recorder.terminated:
        return 0.0
    return (
        (recorder.first_update.target - recorder.reward) / recorder.gamma
        if recorder.gamma
        else None
    )
