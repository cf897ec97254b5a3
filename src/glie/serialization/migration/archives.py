"""Converts the contents of `.npz` formats 1 and 2 to the current format.

Those formats named each array by its attribute path, such as `memory.learner.rule.q.table`, and a
shared object by its shortest path. An object's class is recognised here by its attribute names.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from glie.core.arrays import Array
from glie.serialization.migration.identities import mark_legacy

Tree = dict[str, Any]
"""Arrays and nested trees by name."""

_KEYS = {
    # Clock
    "episode_began": "episode_start_step",
    "ended_return": "completed_return",
    # Value functions
    "updates": "update_counts",
    "portions": "tiling_shares",
    "owed": "pending_error",
    # Recent points of a tile coder
    "active": "active_tiles",
    "newest": "newest_slot",
    "upcoming": "next_slot",
    "written": "point_count",
    "masked": "is_masked",
    "examples": "samples",
    "noted": "sample_count",
    "next_noted": "next_sample",
    # Methods
    "explorer": "exploration",
    "committed": "pending_action",
    "heads": "q_a",
    "tails": "q_b",
    "weight": "importance_weights",
    "waiting": "pending_episodes",
    "trail": "transitions",
    "last_seen": "last_visit_episodes",
    "totals": "sum_mantissas",
    "exponents": "sum_exponents",
    "old_value": "previous_value",
    # Explorations
    "seen": "state_visits",
    "roaming": "is_exploring",
    "until": "phase_end_step",
    "held": "held_action",
    "held_until": "hold_end_step",
    "probe": "probe_action",
    "probe_until": "probe_end_step",
    "binary": "is_binary",
    "all_squares": "pooled_squares",
    # Best-policy retention
    "frozen": "candidate",
    "kept": "best",
    "kept_at": "best_step",
    "proved_at": "best_trial_step",
    "record": "best_score",
    "playing": "is_evaluating",
    "retrying": "is_reevaluating",
    "began": "trial_start_step",
    "next_trial": "next_trial_step",
    "taken": "steps",
    "total": "return",
}
_UNCHANGED_KEYS = (
    *("steps", "episodes", "truncations", "episode_return", "state", "table", "eligibility"),
    *("q", "v", "step_size", "rate", "novelty", "probe_episode", "squares", "count", "mean"),
    *("credit", "traces", "scale", "floor", "episode", "number", "length", "last_state"),
    *("terminated", "rollouts", "discount"),
)
_INHERITED_OBJECTS = ("model", "seen", "loops")
"""These have keys of their own, also in a user's subclass of a Dyna method."""
_ZERO = np.zeros((), np.int64)


def requires_seal(version: int) -> bool:
    return version != 1


def migrate_archive(
    version: int, kind: str, header: dict[str, Any], arrays: dict[str, Array]
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the header and arrays of a file of format `version` in the current format."""
    if kind not in ("run", "agent"):
        return header, arrays
    if version > 2:
        return header, _add_reward_moments(arrays)
    memory = _nest(arrays)["memory"]
    has_user_code = not header["settings"]["built_in"]
    header = header | {"code": mark_legacy(header["code"])}
    if kind == "agent":
        state = _migrate_learner(memory, has_user_code)
    else:
        state = _migrate_runner(memory, arrays)
        state["learner"] = _migrate_learner(memory["learner"], has_user_code)
        identity = mark_legacy(header["known"]["problem_identity"])
        header["finished"] = None
        header["known"] = header["known"] | {"problem_identity": identity}
    others = {name: array for name, array in arrays.items() if not name.startswith("memory.")}
    return header, _add_reward_moments(others | dict(_flatten(state, "state.")))


def migrate_sweep_manifest(version: int, manifest: dict[str, Any]) -> dict[str, Any]:
    """Return the contents of a `sweep.json` of format `version` in the current format."""
    return manifest | {"identity": mark_legacy(manifest["identity"])} if version == 1 else manifest


def _add_reward_moments(arrays: dict[str, Array]) -> dict[str, Array]:
    """A count model that was saved without them gets rewards of zero variance."""
    defaults: dict[str, Array] = {}
    for key, sums in arrays.items():
        prefix = key.removesuffix("reward_sums")
        if prefix.endswith(".model.") and prefix + "pair_counts" in arrays:
            counts = np.maximum(arrays[prefix + "pair_counts"], 1)
            defaults[prefix + "reward_square_sums"] = sums * (sums / counts)
            defaults[prefix + "has_negative_reward"] = sums < 0
    return defaults | arrays


def _add_cycle_state(rule: Tree) -> None:
    """Give a control rule an empty record of cycles, and no planned actions."""
    shape = rule["q"]["table"].shape
    rule["cycle_guard"] = {
        "filters": np.broadcast_to(np.uint8(0), shape),
        "edges": np.broadcast_to(np.uint8(0), (*shape, 6)),
        "self_loop_counts": np.zeros(shape[1:], np.int64),
    }
    plan = {"planned_actions": np.full(shape[:1], -1), "next_plan_step": _ZERO}
    rule["exploration"] = rule.get("exploration", {}) | plan


def _nest(arrays: dict[str, Array]) -> Tree:
    root: Tree = {}
    for path, array in arrays.items():
        *parents, name = path.split(".")
        tree = root
        for parent in parents:
            tree = tree.setdefault(parent, {})
        tree[name] = array
    return root


def _flatten(tree: Tree, prefix: str) -> Iterator[tuple[str, Array]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _find_shallowest(root: Tree, names: set[str]) -> Tree:
    """Return the object nearest to `root` whose attributes are exactly `names`."""
    queue = [root]
    for tree in queue:
        if tree.keys() == names:
            return tree
        queue += [value for value in tree.values() if isinstance(value, dict)]
    raise KeyError(", ".join(sorted(names)))


def _migrate_runner(memory: Tree, arrays: dict[str, Array]) -> Tree:
    if "world" in memory:
        return {"rng": memory["world"], "bandit_totals": memory["tally"]}
    if "dice" in memory:
        states = memory["states"]
        start_counts = memory["starts"][: len(states)]
        return {"states": states, "start_counts": start_counts, "generator": memory["dice"]}
    if "ranges" in memory["learner"]:
        points = memory.get("first_points", np.empty(0))
        return {"start_points": points.reshape(-1, len(memory["learner"]["ranges"]))}
    rows, counts = memory["starts"].reshape(-1, 2).T
    start_counts = np.zeros(len(arrays["v"]), np.int64)
    start_counts[rows] = counts
    return {"start_counts": start_counts}


def _migrate_learner(learner: Tree, has_user_code: bool) -> Tree:
    state = {
        "clock": _migrate_object(learner["clock"]),
        "rng": _find_shallowest(learner, {"state"}),
        "visits": _migrate_object(learner["visits"]),
        "legal": {"mask": _create_mask(_find_shallowest(learner, {"actions", "counts"}))},
    }
    rule = learner["rule"]
    if "ranges" in learner:
        ring = learner["visits"]["ring"]
        state["ring"] = _migrate_object(ring) | {"newest_point": ring["coder"]["point"]}
        state["tiling"] = _migrate_tiling(ring, learner["ranges"])
        state["reward_bound"] = {"max_reward": rule["largest"]}
        rule = rule["rule"]
        if {"frozen", "proved_at", "rule"} <= rule.keys():
            q = rule.pop("q")
            state["best_policy"] = _migrate_object(rule)
            rule = rule["rule"] | {"q": q, "step_size": q.get("alpha", {})}
    rules = list(rule["rules"].values()) if rule.keys() == {"rules"} else [rule]
    for index, rule in enumerate(rules):
        state[f"rule{index}"] = migrated = _migrate_object(rule, has_user_code)
        if "table" in migrated.get("q", {}):
            _add_cycle_state(migrated)
        if "episode" in rule and "updates" in rule.get("q", {}):
            # Monte Carlo's default α now weights episode k by k⁴, whose mean so far is k⁴ / 5.
            mean_weight = (float(learner["clock"]["episodes"]) + 1) ** 4 / 5
            migrated["q"]["weight_sums"] = mean_weight * rule["q"]["updates"]["table"]
        # A policy that is also the behaviour has its first name in alphabetical order.
        policy = rule.get("given", rule.get("behaviour"))
        if isinstance(policy, dict):
            state[f"policy{index}"] = _migrate_object(policy)
    behaviour = rules[0].get("explorer", {}).get("policy", rules[0].get("behaviour"))
    if isinstance(behaviour, dict):
        state["behaviour"] = _migrate_object(behaviour)
    return state


def _create_mask(legal: Tree) -> Array:
    actions = legal["actions"]
    is_listed = np.arange(actions.shape[1]) < legal["counts"][:, None]
    mask = np.zeros(actions.shape, np.bool_)
    mask[np.nonzero(is_listed)[0], actions[is_listed]] = True
    return mask


def _migrate_tiling(ring: Tree, ranges: Array) -> Tree:
    coder = ring["coder"]
    return {
        "ranges": ranges,
        "tiles": coder["tiles"].T.astype(np.int64),
        "offsets": coder["offsets"].T,
        "strides": coder["strides"].T,
        "shifts": coder["shifts"],
        "sizes": np.diff(coder["firsts"].astype(np.int64), append=ring["size"]),
    }


def _migrate_object(old: Tree, has_user_code: bool = False) -> Tree:
    """A reader ignores keys that it does not need, so each name is converted whatever its class."""
    values = {
        name: _migrate_object(value, has_user_code) if isinstance(value, dict) else value
        for name, value in old.items()
    }
    new = {name: values[name] for name in _UNCHANGED_KEYS if name in values}
    new |= {key: values[name] for name, key in _KEYS.items() if name in values}
    if has_user_code and not {"table", "leaders"} <= old.keys():
        new["attributes"] = {
            name: value
            for name, value in values.items()
            if name not in _INHERITED_OBJECTS or not isinstance(value, dict) or "table" in value
        }
    if {"table", "leaders", "updates"} <= old.keys():  # A default α may be adaptive now.
        new["error_moments"] = np.broadcast_to(0.0, (*old["table"].shape, 2))
    if {"entries", "first", "longest"} <= old.keys():
        new |= _migrate_transitions(old)
    if {"entries", "scale", "old_value"} <= old.keys():
        live = old["entries"][: int(old["count"])]
        new |= {f"{name}s": live[name] for name in live.dtype.names}
    if {"model", "seen", "cursor"} <= old.keys():
        new |= _migrate_expected_dyna(old)
    if {"outcomes", "seen", "tried_count"} <= old.keys():
        new |= _migrate_dyna_q(old)
    if "held_until" in old:  # Format 1 had no probes.
        new = dict.fromkeys(("probe_action", "probe_end_step", "probe_episode"), _ZERO) | new
    return new


def _migrate_transitions(old: Tree) -> Tree:
    live = np.roll(old["entries"], -int(old["first"]))[: int(old["count"])]
    columns = {f"{name}s": live[name] for name in live.dtype.names or ()}
    return columns | {"overflow_count": old["overflows"]}


def _migrate_visited(old: Tree) -> Tree:
    return {"states": old["order"][: int(old["count"])]}


def _unpack_links(links: Array) -> Array:
    return np.column_stack([*np.divmod(links["pair"], 2**32), links["state"]])


def _migrate_expected_dyna(old: Tree) -> Tree:
    """Format 1 had no pending transitions and no record of cycles."""
    model = old["model"]
    links = model["links"][1 : int(model["count"])]
    pending = model.get("waiting", links)[: int(model.get("waiting_count", 0))]
    no_cycles = {"stamps": np.zeros(len(model["pairs"]), np.int64), "sweep": _ZERO}
    return {
        "model": {
            "reward_sums": model["pairs"]["reward"],
            "pair_counts": model["pairs"]["tries"],
            "transitions": _unpack_links(links),
            "transition_counts": links["count"],
            "pending_transitions": _unpack_links(pending),
        },
        "visited": _migrate_visited(old["seen"]),
        "cycles": old.get("loops", no_cycles),
        "planning_credit": np.minimum(old["credit"], 0),
        "cursor": old["cursor"],
        "unplanned_steps": old.get("unplanned", _ZERO),
    }


def _migrate_dyna_q(old: Tree) -> Tree:
    return {
        "rewards": old["outcomes"]["reward"],
        "next_states": old["outcomes"]["next_state"],
        "terminated": old["outcomes"]["terminated"],
        "outcome_counts": old["kept"]["table"],
        "newest_slots": old["newest"]["table"],
        "visited": _migrate_visited(old["seen"]),
        "tried_actions": old["tried"],
    }
