"""The demo's state and the commands that change it, independent of HTTP."""

import dataclasses
import inspect
import time
from collections.abc import Callable, Collection
from typing import TypeVar

from glie.api.solve import solve
from glie.core.errors import (
    ConfigurationError,
    DivergenceError,
    GlieError,
    validate_float,
    validate_integer,
)
from glie.problems.base import Problem
from glie.problems.tabular.mdp import MDP
from glie.reporting.demo import grids
from glie.reporting.demo.method_catalog import DEMO_METHODS
from glie.reporting.demo.pane import DemoParameters, Pane

_CHUNK_STEPS = 50_000
_FRAME_SECONDS = 0.08
_MIN_PARAMETER_VALUES = {"alpha": 0.01, "epsilon": 0.0, "lam": 0.0}
_Choice = TypeVar("_Choice")


def _validate_choice(name: str, value: object, choices: Collection[_Choice]) -> _Choice:
    """Return the choice that equals `value` in both type and value, so that 1.0 is not 1."""
    for choice in choices:
        if type(value) is type(choice) and value == choice:
            return choice
    raise ConfigurationError(
        f"{name} must be one of {', '.join(map(str, choices))}; got {value!r}."
    )


class Session:
    """Two panes on one grid. Each has its own environment, with the same seed."""

    def __init__(self, problem: Problem, seed: int = 0) -> None:
        self.seed = validate_integer("seed", seed, minimum=0)
        grid = grids.prepare_grid(problem)
        self.custom_grids = {grid.name: grid}
        """Grids that the user loaded or drew. A request can name only these and the built-ins."""
        self._create_panes(grid, [("sarsa", DemoParameters()), ("q-learning", DemoParameters())])

    def _create_panes(self, mdp: MDP, pane_configs: list[tuple[str, DemoParameters]]) -> None:
        self.mdp = mdp
        self.grid_description = grids.describe_grid(mdp)
        self.panes = [Pane(mdp, name, parameters, self.seed) for name, parameters in pane_configs]
        self.optimum: float | None = None

    def _get_pane_configs(self) -> list[tuple[str, DemoParameters]]:
        return [(pane.method_name, pane.parameters) for pane in self.panes]

    def _get_grid_names(self) -> list[str]:
        return list(dict.fromkeys([*grids.BUILTIN_GRIDS, *self.custom_grids]))

    def execute(self, command: object) -> dict[str, object]:
        """Execute `{"command": name, ...arguments}` and return the frame to render."""
        if not isinstance(command, dict):
            raise ConfigurationError(
                'A command is a JSON object such as {"command": "run_steps", "steps": 1}.'
            )
        arguments = dict(command)
        name = _validate_choice("command", arguments.pop("command", None), _COMMANDS)
        handler = _COMMANDS[name]
        expected = list(inspect.signature(handler).parameters)[1:]
        if arguments.keys() != set(expected):
            raise ConfigurationError(
                f"{name} takes {', '.join(expected) or 'no arguments'}; got {list(arguments)}."
            )
        handler(self, **arguments)
        try:
            for pane in self.panes:
                pane.learner_state.check_divergence()
        except GlieError:
            self.reset()
            raise DivergenceError(
                "The values diverged, so both panes were reset. Lower α or λ."
            ) from None
        return self._build_frame()

    def _build_frame(self) -> dict[str, object]:
        return {
            "grids": self._get_grid_names(),
            "methods": [
                {"name": name, "title": entry.title, "uses_traces": entry.uses_traces}
                for name, entry in DEMO_METHODS.items()
            ],
            "grid": self.grid_description,
            "gamma": self.mdp.gamma,
            "optimum": self.optimum,
            "panes": [pane.build_frame() for pane in self.panes],
        }

    def refresh(self) -> None:
        """Change nothing, so that `execute` only returns the current frame."""

    def prepare(self) -> None:
        """Compile the methods and compute `optimum`. The page requests this when it is None."""
        for pane in self.panes:
            pane.compile()
        self.optimum = solve(self.mdp, horizon=self.mdp.time_limit).value

    def select_grid(self, name: object) -> None:
        grid_name = _validate_choice("name", name, self._get_grid_names())
        self._create_panes(
            self.custom_grids.get(grid_name) or grids.load_builtin_grid(grid_name),
            self._get_pane_configs(),
        )

    def load_map(self, text: object) -> None:
        if not isinstance(text, str):
            raise ConfigurationError(f"text must be a map such as 'S . # G'; got {text!r}.")
        grid = grids.prepare_grid(MDP.from_map(text, name="The drawing"))
        grid.name = "your drawing"
        self.custom_grids[grid.name] = grid
        self.select_grid(grid.name)

    def select_method(self, pane: object, method: object) -> None:
        """Change one pane's method. Both panes restart, so that the comparison is fair."""
        pane_configs = self._get_pane_configs()
        pane_index = _validate_choice("pane", pane, (0, 1))
        _, parameters = pane_configs[pane_index]
        pane_configs[pane_index] = _validate_choice("method", method, DEMO_METHODS), parameters
        self._create_panes(self.mdp, pane_configs)

    def set_parameter(self, pane: object, parameter: object, value: object) -> None:
        selection = _validate_choice("pane", pane, (0, 1, "both"))
        name = _validate_choice("parameter", parameter, _MIN_PARAMETER_VALUES)
        number = validate_float(name, value, _MIN_PARAMETER_VALUES[name], 1)
        for index, target in enumerate(self.panes):
            if selection in (index, "both"):
                target.reconfigure(
                    self.mdp, dataclasses.replace(target.parameters, **{name: number})
                )

    def set_gamma(self, gamma: object) -> None:
        self.mdp = self.mdp.replace(gamma=validate_float("gamma", gamma, 0, 1))
        self.optimum = None
        for pane in self.panes:
            pane.reconfigure(self.mdp, pane.parameters)

    def run_steps(self, steps: object) -> None:
        """Run `steps` steps, or as many as fit in `_FRAME_SECONDS`."""
        remaining_steps = validate_integer("steps", steps)
        deadline = time.monotonic() + _FRAME_SECONDS
        while remaining_steps:
            step_count = min(remaining_steps, _CHUNK_STEPS)
            for pane in self.panes:
                pane.run_steps(step_count)
            remaining_steps = remaining_steps - step_count if time.monotonic() < deadline else 0

    def finish_episode(self) -> None:
        for pane in self.panes:
            pane.finish_episode()

    def take_action(self, action: object) -> None:
        action_index = _validate_choice("action", action, range(len(self.mdp.actions)))
        for pane in self.panes:
            pane.take_action(action_index)

    def restart_episode(self) -> None:
        for pane in self.panes:
            pane.restart_episode()

    def reset(self) -> None:
        self.panes = [
            Pane(self.mdp, name, parameters, self.seed)
            for name, parameters in self._get_pane_configs()
        ]


_COMMANDS: dict[str, Callable[..., None]] = {
    handler.__name__: handler
    for handler in (
        Session.refresh,
        Session.prepare,
        Session.select_grid,
        Session.load_map,
        Session.select_method,
        Session.set_parameter,
        Session.set_gamma,
        Session.run_steps,
        Session.finish_episode,
        Session.take_action,
        Session.restart_episode,
        Session.reset,
    )
}
