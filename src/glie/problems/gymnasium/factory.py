"""Converts a Gymnasium id or environment to an MDP if that is exact, or else to a live problem."""

import functools
import importlib
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from glie.core.errors import ConfigurationError
from glie.problems.base import Problem
from glie.problems.gymnasium.live import GymProblem
from glie.problems.gymnasium.tabulation import convert_to_mdp, find_reason_to_run_live
from glie.problems.gymnasium.wrappers import Env, find_time_limit, strip_wrappers

DEFAULT_GAMMA = 0.99


def get_registered_ids() -> Iterable[str]:
    return gymnasium.registry.keys()


def create_problem_from_id(
    text: str, time_limit: int | None, arguments: dict[str, object]
) -> Problem | None:
    """Create the problem for "id" or "module:id". Return None if the id is not registered."""
    module_name, _, env_id = text.rpartition(":")
    if module_name:
        _import_module(module_name)
    if not any(env_id in (key, key.rpartition("-v")[0]) for key in gymnasium.registry):
        return None
    if time_limit is not None:
        arguments = {**arguments, "max_episode_steps": time_limit}
    env = _make_env(env_id, arguments)
    spec = env.unwrapped.spec
    assert spec is not None
    env_factory = functools.partial(_make_stripped_env, gymnasium.registry[spec.id], arguments)
    return create_problem_from_env(env, env_factory)


def create_problem_from_env(env: Env, env_factory: Callable[[], Env] | None = None) -> Problem:
    spec = env.unwrapped.spec
    name = spec.id if spec else type(env.unwrapped).__name__
    time_limit = find_time_limit(env)
    reason = find_reason_to_run_live(env)
    if reason is None:
        try:
            return convert_to_mdp(env, name=name, gamma=DEFAULT_GAMMA, time_limit=time_limit)
        except (LookupError, TypeError, ValueError):
            reason = "its P is not a complete table of probabilities"
    return GymProblem(
        env, reason, name=name, gamma=DEFAULT_GAMMA, time_limit=time_limit, env_factory=env_factory
    )


def _import_module(module_name: str) -> None:
    if not all(component.isidentifier() for component in module_name.split(".")):
        raise ConfigurationError(
            f"{module_name!r} is not a valid module name. Use module:id or file.py:name."
        )
    # The `glie` command does not have the working directory on sys.path.
    directory = Path.cwd()
    package = module_name.partition(".")[0]
    is_local = (directory / package).is_dir() or (directory / f"{package}.py").exists()
    if is_local and str(directory) not in sys.path:
        sys.path.append(str(directory))
    try:
        importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # The module exists, and one of its own imports failed.
        raise ConfigurationError(
            f"There is no module {module_name!r}. Install it, or check its name."
        ) from None


def _make_env(env_id: str | EnvSpec, arguments: dict[str, Any]) -> Env:
    """Call `gymnasium.make`. An error in the user's own constructor propagates unchanged."""
    try:
        return gymnasium.make(env_id, **arguments)
    except Exception as error:
        entry_point = getattr(gymnasium.registry.get(str(env_id)), "entry_point", "")
        is_builtin = str(entry_point).startswith("gymnasium.")
        is_argument_error = arguments and (is_builtin or "keyword argument" in str(error))
        if not (isinstance(error, gymnasium.error.Error) or is_argument_error):
            raise
        cause = f"{type(error).__name__}: {str(error).partition(' was raised from')[0]}"
        hint = f" Check the arguments {arguments}." if arguments else ""
        raise ConfigurationError(
            f"Gymnasium cannot make {env_id}. {cause.rstrip('.')}.{hint}"
        ) from error


def _make_stripped_env(spec: EnvSpec, arguments: dict[str, object]) -> Env:
    return strip_wrappers(_make_env(spec, arguments))
