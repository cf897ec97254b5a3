"""One pane of the demo: a method learning a grid."""

import dataclasses

import numpy as np

from glie.jit import structs
from glie.methods.traces import EligibilityTraces
from glie.problems.tabular.environment import TabularEnvironment, TransitionSampler
from glie.problems.tabular.mdp import MDP
from glie.reporting.demo.instrumentation import InstrumentedMethod
from glie.reporting.demo.method_catalog import DEMO_METHODS, describe_update
from glie.runtime.clock import NO_LIMIT, NO_STATE
from glie.runtime.loop import NO_ACTION_SELECTED, run_steps
from glie.runtime.rng import ENVIRONMENT_STREAM, Rng
from glie.training.learner_state import LearnerState
from glie.training.run_config import RunConfig


@dataclasses.dataclass(frozen=True)
class DemoParameters:
    alpha: float = 0.5
    epsilon: float = 0.1
    lam: float = 0.9


class Pane:
    def __init__(self, mdp: MDP, method_name: str, parameters: DemoParameters, seed: int) -> None:
        self.mdp = mdp
        self.method_name = method_name
        self.parameters = parameters
        self.seed = seed
        self.method_entry = DEMO_METHODS[method_name]
        self.environment = TabularEnvironment(
            TransitionSampler(*mdp.outcomes.get_columns(), mdp.start),
            Rng(seed, ENVIRONMENT_STREAM),
            mdp.time_limit,
        )
        self.learner_state = self._create_learner_state()
        self.changed = np.zeros(mdp.legal.shape, bool)
        """The state-action pairs whose values changed in the latest step."""

    def _create_learner_state(self) -> LearnerState:
        settings = dataclasses.asdict(self.parameters)
        if not self.method_entry.uses_traces:
            del settings["lam"]
        instrumented = InstrumentedMethod(
            method=self.method_entry.method(**settings), uses_traces=self.method_entry.uses_traces
        )
        config = RunConfig(
            instrumented, self.seed, gamma=self.mdp.gamma, time_limit=self.mdp.time_limit
        )
        return LearnerState(config, self.mdp.legal)

    @property
    def instrumented(self) -> InstrumentedMethod:
        rule = self.learner_state.rules[0]
        assert isinstance(rule, InstrumentedMethod)
        return rule

    def _find_traces(self) -> list[EligibilityTraces]:
        return [
            struct
            for _, struct in structs.walk_structs(self.instrumented)
            if isinstance(struct, EligibilityTraces)
        ]

    def _get_eligibilities(self, traces: EligibilityTraces) -> list[tuple[int, int, float]]:
        """Return (state, action, eligibility) for each active trace."""
        active_entries = traces.entries[: traces.count][["state", "action", "weight"]].tolist()
        scale = traces.scale / self.parameters.alpha
        return [(state, action, weight * scale) for state, action, weight in active_entries]

    def reconfigure(self, mdp: MDP, parameters: DemoParameters) -> None:
        """Apply new parameters, or the same grid with a new γ, and keep the learned state."""
        if mdp.gamma != self.mdp.gamma:
            self.restart_episode()
            self.instrumented.returns.clear()
        for traces in self._find_traces():
            traces.scale *= parameters.alpha / self.parameters.alpha  # Stored traces include α.
        learned_snapshot = self.learner_state.take_snapshot()
        initial_snapshot = self._create_learner_state().take_snapshot()
        self.mdp = mdp
        self.parameters = parameters
        self.learner_state = self._create_learner_state()
        # An entry that differs between the old and the new initial snapshot is a setting.
        settings = {
            name: value
            for name, value in self.learner_state.take_snapshot().items()
            if not np.array_equal(value, initial_snapshot[name])
        }
        structs.restore_snapshot(self.learner_state.learner, learned_snapshot | settings)

    def compile(self) -> None:
        run_steps(self.environment, self.learner_state.learner, 0, 0)

    def run_steps(self, step_count: int) -> None:
        final_step = self.learner_state.clock.steps + step_count
        self._run_until(final_step - 1)
        previous_q = self.instrumented.q.table.copy()
        self._run_until(final_step)
        self.changed = self.instrumented.q.table != previous_q

    def _run_until(self, step_limit: int) -> None:
        while self.learner_state.clock.steps < step_limit:
            run_steps(self.environment, self.learner_state.learner, step_limit, NO_LIMIT)
            if self.learner_state.clock.is_paused:
                self.learner_state.grow_buffers()

    def finish_episode(self) -> None:
        episodes = self.learner_state.clock.episodes
        while self.learner_state.clock.episodes == episodes:
            self.run_steps(1)

    def take_action(self, action: int) -> None:
        self.instrumented.forced_action = action
        self.run_steps(1)

    def restart_episode(self) -> None:
        self.learner_state.truncate_episode()
        self.instrumented.recorder.action = NO_ACTION_SELECTED
        self.changed[:] = False

    def build_frame(self) -> dict[str, object]:
        """Return the pane's state as JSON."""
        instrumented = self.instrumented
        clock = self.learner_state.clock
        recorder = self.instrumented.recorder
        q = instrumented.q.table
        is_best = q == np.where(self.mdp.legal, q, -np.inf).max(axis=1, keepdims=True)
        has_moved = recorder.action != NO_ACTION_SELECTED
        if clock.state == NO_STATE and not has_moved:
            starts = np.flatnonzero(self.mdp.start)
            agent = int(starts[0]) if len(starts) == 1 else None
        else:
            agent = recorder.next_state
        return {
            "method": self.method_name,
            "parameters": dataclasses.asdict(self.parameters),
            "steps": clock.steps,
            "episodes": clock.episodes,
            "agent": agent,
            "previous_state": recorder.state if has_moved else None,
            "ended": has_moved and recorder.ended,
            "q": q.tolist(),
            "greedy": (is_best & self.mdp.legal).tolist(),
            "changed": np.argwhere(self.changed).tolist(),
            "traces": [
                trace for traces in self._find_traces() for trace in self._get_eligibilities(traces)
            ],
            "update": describe_update(self.method_entry, instrumented, self.mdp),
            "curve": instrumented.returns.get_curve_points(),
            "recent_return": instrumented.returns.get_recent_mean(),
        }
