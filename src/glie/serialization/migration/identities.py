"""Compares a saved identity with a problem, method or sweep, whichever format it comes from.

Problems are read through their public attributes, since their classes are in a higher layer.
"""

import dis
import functools
import math
from collections.abc import Iterator, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from glie.runtime.clock import NO_LIMIT
from glie.serialization.migration.legacy_digest import (
    Instance,
    Name,
    compute_legacy_digest,
    get_names,
    is_glie,
    is_library,
)

_LEGACY_PREFIX = "legacy:"
_SCALAR_TYPES = (int, float, str, bytes, np.generic, FunctionType)
_CONTAINER_TYPES = (
    tuple,
    list,
    dict,
    set,
    frozenset,
    np.ndarray,
    SimpleNamespace,
    functools.partial,
)
_EXPORT_METHODS = {
    "TableEnv": ("__init__", "_draw", "_begin", "_advance"),
    "ProblemEnv": ("__init__", "_begin", "_advance", "reset", "step"),
}


def mark_legacy(identity: str) -> str:
    return _LEGACY_PREFIX + identity


def is_legacy(identity: str) -> bool:
    return identity.startswith(_LEGACY_PREFIX)


def is_same_problem(saved: str, current: str, problem: Any) -> bool:
    """Return whether the `saved` identity is that of `problem`, whose identity is `current`."""
    return saved == (mark_legacy(_hash_problem(problem)) if is_legacy(saved) else current)


def is_same_method(saved: str, current: str, *method_and_policies: object) -> bool:
    """The same for a method, with the contents of its given policies if it has them."""
    if is_legacy(saved):
        return saved == mark_legacy(compute_legacy_digest(*method_and_policies))
    return saved == current


def is_same_sweep(saved: str, current: str, plan: Any, block_sizes: Sequence[int]) -> bool:
    """The same for a sweep's plan. `block_sizes` are the saved ones."""
    if not is_legacy(saved) or len(block_sizes) != len(plan.conditions):
        return saved == current
    budget_class = Name("Budget")
    budgets: dict[int, Instance] = {}
    cells: list[tuple[Instance, int, str]] = []
    for cell, block_size in zip(plan.conditions, block_sizes, strict=True):
        limits = cell.steps, cell.episodes, math.inf
        # An explicit budget was one object for all conditions, which the digest records.
        key = len(cells) if plan.steps == plan.episodes == NO_LIMIT else 0
        budget = budgets.setdefault(key, Instance((budget_class, *limits)))
        trial = plan.create_trial(cell.problem_index, cell.variant_index)
        method = compute_legacy_digest(trial.config.method, trial.runner.get_policy_contents())
        cells.append((budget, block_size, method))
    problems = [(subject.label, _hash_problem(subject.source)) for subject in plan.problems]
    labels = [(variant.method_name, variant.label) for variant in plan.variants]
    options = plan.points, plan.keep, plan.renormalise
    return saved == mark_legacy(compute_legacy_digest(problems, labels, cells, *options))


def find_outdated_conditions(saved: str, plan: Any) -> list[int]:
    """Return the conditions of a sweep whose stored runs are not comparable with new runs.

    Since directory format 1, the default rates of off-policy and Monte Carlo control have changed,
    and so has the greedy policy that is scored at γ = 1.
    """
    outdated = []
    for index, condition in enumerate(plan.conditions if is_legacy(saved) else ()):
        subject = plan.problems[condition.problem_index]
        method = plan.variants[condition.variant_index].method
        if subject.policies:
            continue
        if method.name.startswith("mc-"):
            has_default_exploration = method.epsilon is None and method.exploration is None
            has_new_rates = method.alpha is None or has_default_exploration
        else:
            is_adaptive = method.uses_adaptive_default_alpha() and method.name != "expected-dyna"
            has_new_rates = method.alpha is None and is_adaptive
        if has_new_rates or subject.get_problem(0).gamma == 1:
            outdated.append(index)
    return outdated


def _hash_problem(problem: Any) -> str:
    if callable(problem):  # glie.Redrawn
        arguments = dict(sorted(problem.arguments.items()))
        return compute_legacy_digest(problem.source, arguments, _hash_problem(problem(0)))
    if hasattr(problem, "env"):
        return compute_legacy_digest(
            _hash_environment(problem.env), problem.gamma, problem.time_limit
        )
    settings = problem.gamma, problem.time_limit, problem.costs
    if hasattr(problem, "outcomes"):
        labels = repr((problem.states.to_json(), problem.actions.to_json()))
        return compute_legacy_digest(
            labels, problem.outcomes.get_columns(), problem.start, settings
        )
    actions = problem.action_function or problem.actions.items
    code = compute_legacy_digest(problem.step, problem.start, actions)
    return compute_legacy_digest(code, *settings, problem.compile)


def _hash_environment(env: Any) -> str:
    spec = env.unwrapped.spec
    origin = spec and (spec.id, sorted(spec.kwargs.items()))
    spaces = repr(env.observation_space), repr(env.action_space)
    return compute_legacy_digest(origin, spaces, *_describe_layers(env))


def _describe_layers(env: Any) -> Iterator[tuple[list[Any], tuple[Any, ...]]]:
    from gymnasium import Wrapper, wrappers

    ignored = (
        wrappers.TimeLimit,
        wrappers.OrderEnforcing,
        wrappers.PassiveEnvChecker,
        wrappers.RecordEpisodeStatistics,
    )
    if is_glie(type(env)) and hasattr(env, "states"):
        yield _describe_exported_table(env)
    elif type(env) not in ignored:
        yield _describe_class(type(env)), _describe_attributes(env)
    if isinstance(env, Wrapper):
        yield from _describe_layers(env.env)


def _describe_exported_table(env: Any) -> tuple[list[Any], tuple[Any, ...]]:
    code: list[Any] = []
    for class_name, methods in _EXPORT_METHODS.items():
        code += [class_name, *((name, Name(f"{class_name}.{name}")) for name in methods)]
    labels_class = Name("Labels")
    actions = Instance((labels_class, _describe_labels(env.actions, "action")))
    states = Instance((labels_class, _describe_labels(env.states, "state")))
    contents = compute_legacy_digest(
        ("problem", _hash_problem(env.problem)),
        ("actions", actions),
        ("states", states),
        ("_start", env.problem.start.cumsum()),
    )
    time_limit = [("time_limit", env.time_limit)] if env.time_limit else []
    return [*code, "Env", "Generic", "object"], (contents, *time_limit)


def _describe_labels(labels: Any, noun: str) -> dict[str, Any]:
    """The hash included the cached index of the labels, once a look-up had built it."""
    indices = [("_positions", value) for value in vars(labels).values() if isinstance(value, dict)]
    return dict([("items", labels.items), ("noun", noun), *indices[:1]])


def _describe_class(cls: type) -> list[Any]:
    description: list[Any] = []
    for base in cls.__mro__:
        description.append(base.__qualname__)
        if base.__module__.partition(".")[0] in ("gymnasium", "typing", "builtins", "abc"):
            continue
        for name, member in vars(base).items():
            member = getattr(member, "fget", None) or getattr(member, "__func__", member)
            is_data = isinstance(member, _SCALAR_TYPES + _CONTAINER_TYPES) and name[:2] != "__"
            if is_data or isinstance(member, FunctionType):
                description.append((name, member))
    return description


def _describe_attributes(env: Any) -> tuple[Any, ...]:
    excluded = _find_assigned_attributes(type(env)) | {"spec", "_cached_spec", "env"}
    settings = [(name, value) for name, value in vars(env).items() if name not in excluded]
    contents = compute_legacy_digest(*(item for item in settings if _holds_data(item[1])))
    return contents, *(item for item in settings if isinstance(item[1], _SCALAR_TYPES))


def _holds_data(value: object) -> bool:
    module = type(value).__module__
    is_foreign = is_library(module) or module.partition(".")[0] == "gymnasium"
    return isinstance(value, _CONTAINER_TYPES) or (hasattr(value, "__dict__") and not is_foreign)


def _find_assigned_attributes(cls: type) -> set[str]:
    assigned = set()
    reached = ["step", "reset"]
    for name in reached:
        for method in (vars(base).get(name) for base in cls.__mro__):
            if isinstance(method, property):
                method = method.fset or method.fget
            if isinstance(method, FunctionType):
                instructions = dis.get_instructions(method)
                assigned |= {item.argval for item in instructions if item.opname == "STORE_ATTR"}
                reached += get_names(method).difference(reached)
    return assigned
