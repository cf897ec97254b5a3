"""Steps a Gymnasium environment, and reports any result that violates Gymnasium's API."""

import math
import reprlib

import numpy as np
from gymnasium.spaces import Dict, Discrete

from glie.core.errors import DataError
from glie.core.labels import Label
from glie.core.protocols import Environment, Info, StepResult
from glie.policies.masks import MaskDecoder
from glie.problems.base import LiveProblem
from glie.problems.gymnasium.wrappers import (
    MASK_METHOD,
    Env,
    find_action_wrapper,
    find_mask_provider,
)
from glie.problems.validation import is_finite


class GymEnvironment(Environment):
    """Converts each convention for action masks to a flat `info["action_mask"]`."""

    def __init__(self, problem: LiveProblem, env: Env) -> None:
        self.problem = problem
        self.env = env
        shape = env.observation_space.shape
        self.observation_size = math.prod(shape) if shape else None
        self.mask_decoder = MaskDecoder(problem.actions)
        self.mask_provider = find_mask_provider(env)
        self.mask_key: str | None = None
        self.observation_key: str | None = None
        self.episode_step_count = 0
        self._wrapper_around_reset = find_action_wrapper(env, "reset")
        if self.mask_provider is not None:
            self._reject_action_wrapper(find_action_wrapper(env, MASK_METHOD), MASK_METHOD)

    def _reject_action_wrapper(self, wrapper: Env | None, method_name: str) -> None:
        if wrapper is not None:
            methods = MASK_METHOD if method_name == MASK_METHOD else "reset and step"
            raise DataError(
                f"{type(wrapper).__name__} transforms the actions of {self.problem.name}, but not "
                f"the action mask from {method_name}(), which would flag the wrong actions. "
                f"Define {methods} in the wrapper, and transform the mask there."
            )

    def reset(self, *, seed: int | None = None) -> tuple[Label, Info]:
        result = self.env.reset(seed=seed)
        is_pair = isinstance(result, tuple | list) and len(result) == 2
        if not (is_pair and isinstance(result[1], dict)):
            raise self._create_error("reset", "(observation, info), where info is a dict", result)
        observation, info = result
        self.episode_step_count = 0
        if isinstance(observation, dict):
            self._detect_keys(observation)
        if self.mask_key is not None or info.get("action_mask") is not None:
            self._reject_action_wrapper(self._wrapper_around_reset, "reset")
        if isinstance(self.env.action_space, Discrete) and not self._has_mask_outside_info():
            self.step_unchecked = self.env.step  # type: ignore[method-assign, assignment]
        return self._convert_observation("reset", observation, info)

    def _detect_keys(self, observation: dict[str, object]) -> None:
        self.mask_key = self.mask_decoder.find_observation_key(observation)
        # With Tianshou, the space may describe only the "obs" of {"obs": ..., "mask": ...}.
        space = self.env.observation_space
        declared_keys = space.keys() if isinstance(space, Dict) else ()
        if self.mask_key and "obs" in observation and "obs" not in declared_keys:
            self.observation_key = "obs"

    def _has_mask_outside_info(self) -> bool:
        return self.mask_provider is not None or self.mask_key is not None

    def step(self, action: Label, /) -> StepResult:
        self.episode_step_count += 1
        return self.validate_outcome(self.env.step(action))

    def validate_outcome(self, outcome: tuple[Label, ...]) -> StepResult:
        try:
            observation, reward, terminated, truncated, info = outcome
            terminated = bool(terminated)
            truncated = bool(truncated)
            is_well_formed = isinstance(info, dict)
        except (TypeError, ValueError):
            is_well_formed = False
        if not is_well_formed:
            expected = "(observation, reward, terminated, truncated, info), where info is a dict"
            raise self._create_error("step", expected, outcome)
        if not is_finite(reward):
            raise self._create_error("step", "a reward that is a finite number", reward)
        if not terminated:  # A terminal observation and its mask are arbitrary.
            is_last_step = truncated or self.episode_step_count == self.problem.time_limit
            observation, info = self._convert_observation("step", observation, info, is_last_step)
        return observation, float(reward), terminated, truncated, info

    def _convert_observation(
        self, method_name: str, observation: Label, info: Info, is_last_step: bool = False
    ) -> tuple[Label, Info]:
        """Validate `observation`, and move the action mask to `info`."""
        if "action_mask" in info or self._has_mask_outside_info():
            mask = self._read_mask(method_name, observation, info, is_last_step)
            info = info | {"action_mask": mask}
        if self.observation_key and isinstance(observation, dict):
            observation = observation.get(self.observation_key, observation)
        try:
            if self.problem.observation_to_label:
                self.problem.observation_to_label(observation)
            size = self.observation_size
            is_valid = size is None or np.size(observation) == size
        except (TypeError, ValueError, LookupError):
            is_valid = False
        if not is_valid:
            expected = f"an observation that is in {self.env.observation_space}"
            raise self._create_error(method_name, expected, observation)
        return observation, info

    def _read_mask(
        self, method_name: str, observation: Label, info: Info, is_last_step: bool
    ) -> object:
        """Return the intersection of all the masks that the environment provides, or None."""
        masks = [("info['action_mask']", info.get("action_mask"))]
        if self.mask_key and isinstance(observation, dict):
            masks.append((f"observation[{self.mask_key!r}]", observation.get(self.mask_key)))
        if self.mask_provider is not None:
            masks.append((MASK_METHOD, self._call_mask_method(is_last_step)))
        legal = None
        for source, mask in masks:
            if mask is None:
                continue
            flags = self.mask_decoder.decode(mask, prefer_concatenated=source == MASK_METHOD)
            if flags is None:
                raise DataError(
                    f"{source} of {self.problem.name} must have a flag for each member of "
                    f"{self.env.action_space}, or for each value of each of its components; got "
                    f"{reprlib.repr(mask)} after {method_name}()."
                )
            legal = flags if legal is None else np.logical_and(legal, flags)
        return legal

    def _call_mask_method(self, is_last_step: bool) -> object:
        try:
            method = getattr(self.mask_provider, MASK_METHOD)
            return method() if callable(method) else method
        except LookupError:
            # sb3-contrib does not call it after a truncation, when the data may be exhausted.
            if is_last_step:
                return None
            raise

    def _create_error(self, method_name: str, expected: str, actual: object) -> DataError:
        return DataError(
            f"{self.problem.name}.{method_name}() must return {expected}; "
            f"got {reprlib.repr(actual)}."
        )
