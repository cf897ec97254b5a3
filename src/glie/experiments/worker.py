"""The task that every executor runs, and the delivery of a sweep's plan to the worker processes.

A task names its plan by ID. A process that lacks the plan returns None, and the task is submitted
again with the serialized plan, which the process then caches. This needs nothing from an executor
but `submit`, and covers workers that start or restart during the sweep.
"""

import pickle
import sys
import threading

import cloudpickle

from glie.core.errors import ConfigurationError, GlieError
from glie.experiments.accumulator import BlockTables
from glie.experiments.block_runner import BlockRunner
from glie.experiments.plan import Block, SweepPlan
from glie.jit.introspection import is_installed_module, is_library_module

_MAX_CACHED_PLANS = 4

_local_runners: dict[str, BlockRunner] = {}
"""For sweeps that this process started. Unpickling those would overwrite the user's classes."""
_cached_runners: dict[str, BlockRunner] = {}
"""For plans from other processes. Not every executor can release them, so the oldest is evicted."""
_lock = threading.Lock()


class PlanLoadError(ConfigurationError):
    """A worker cannot unpickle the plan. This stops the sweep, and is not the failure of a run."""

    @staticmethod
    def from_cause(cause: BaseException) -> "PlanLoadError":
        if isinstance(cause, GlieError):
            return PlanLoadError(str(cause))
        return PlanLoadError(
            f"A worker cannot load the sweep ({type(cause).__name__}: {cause}). Install glie there "
            "with the libraries that the problems and methods import, and define their objects in "
            "a module that the worker can import."
        )


def register_plan(plan_id: str, plan: SweepPlan) -> None:
    """Make `plan` available to tasks that run in this process."""
    _local_runners[plan_id] = BlockRunner(plan)


def release_plan(plan_id: str) -> None:
    """Remove the plan from this process, and cancel its running blocks."""
    for runners in (_local_runners, _cached_runners):
        if runner := runners.pop(plan_id, None):
            runner.cancel()


def run_block(plan_id: str, block: Block, payload: bytes | None = None) -> BlockTables | None:
    """Run `block`. Return None if this process lacks the plan and `payload` is None."""
    with _lock:
        runner = _local_runners.get(plan_id) or _cached_runners.get(plan_id)
        if runner is None and payload is not None:
            runner = BlockRunner(_deserialize_plan(payload))
            _cached_runners[plan_id] = runner
            for old_id in list(_cached_runners)[:-_MAX_CACHED_PLANS]:
                _cached_runners.pop(old_id, None)
    return runner.run(block) if runner else None


def serialize_plan(plan: SweepPlan) -> bytes:
    """The user's modules are pickled by value, since a worker may not have their files."""
    from glie.problems.gymnasium.copying import EnvPickler

    with _lock:
        registered_names = cloudpickle.list_registry_pickle_by_value()
        user_modules = [
            module
            for name, module in list(sys.modules.items())
            if _is_user_module(name, module) and name not in registered_names
        ]
        for module in user_modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            return EnvPickler().serialize(plan, "sweep")
        finally:
            for module in user_modules:
                cloudpickle.unregister_pickle_by_value(module)


def _is_user_module(name: str, module: object) -> bool:
    members = getattr(module, "__dict__", {})
    is_source = str(members.get("__file__")).endswith(".py") and members.get("__name__") == name
    return is_source and not (
        is_library_module(name) or is_installed_module(name) or name.split(".")[0] == "glie"
    )


def _deserialize_plan(payload: bytes) -> SweepPlan:
    try:
        plan: SweepPlan = pickle.loads(payload)
    except Exception as error:
        raise PlanLoadError.from_cause(error) from error
    return plan
