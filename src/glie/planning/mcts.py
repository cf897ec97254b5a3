"""Monte Carlo tree search by UCT (Kocsis and Szepesvári 2006).

A node is a (time step, state) pair, whichever path reached it. Each outcome of a random
transition therefore has its own node, and transpositions share their statistics.
"""

import math
from collections.abc import Sequence

import numpy as np

from glie.core.labels import Label
from glie.core.protocols import Model, Policy
from glie.jit.kernel import kernel
from glie.jit.structs import JitStruct
from glie.planning.context import SearchContext
from glie.planning.methods import DEFAULT_SIMULATIONS
from glie.planning.search import (
    NEGLIGIBLE_DISCOUNT,
    SearchBudget,
    SearchResult,
    summarize_returns,
    validate_action_count,
)
from glie.planning.storage import WordCounts, create_action_buffer, create_index, pad_rows
from glie.runtime.hash_index import NOT_FOUND
from glie.runtime.rollouts import run_rollout, select_implementation
from glie.runtime.time_slicing import run_in_time_slices

MAX_NODES = 4_000_000
MAX_EDGES = 20_000_000
"""At either limit the tree stops growing, and simulations run rollouts from its leaves."""
_INITIAL_CAPACITY = 1024

_NODE_DTYPE = np.dtype(
    [
        ("time", "i8"),
        ("first_edge", "i8"),
        ("action_count", "i8"),
        ("first_action", "i8"),  # Random, so that untried actions are taken in no fixed order.
        ("visit_count", "i8"),
        ("min_return", "f8"),
        ("max_return", "f8"),
    ]
)
_EDGE_DTYPE = np.dtype(
    [
        ("visit_count", "f8"),
        ("mean_return", "f8"),
        ("squared_deviations", "f8"),
        ("inverse_sqrt_count", "f8"),
    ]
)
_PATH_STEP_DTYPE = np.dtype([("node", "u4"), ("edge", "u4"), ("reward", "f8")])


class Tree(JitStruct):
    """The search tree. A node has one edge per legal action, allocated before its next visit."""

    def __init__(self, word_counts: WordCounts, gamma: float, depth: int, c: float) -> None:
        self.gamma = gamma
        self.c = c
        self.index = create_index(word_counts and 1 + word_counts[0])
        self.actions = create_action_buffer(word_counts)
        self.nodes = np.zeros(0, _NODE_DTYPE)
        self.edges = np.zeros(0, _EDGE_DTYPE)
        self.node_count = 0
        self.edge_count = 0
        self.path = np.zeros(depth, _PATH_STEP_DTYPE)
        self.root = NOT_FOUND
        self.root_time = 0
        self.is_truncated = False
        """Whether the depth limit has cut off a return at a discount that is not negligible."""

    def has_capacity(self) -> bool:
        return self.node_count < len(self.nodes) and self.edge_count <= len(self.edges)

    def find_node(self, model: Model, state: Label, depth: int) -> int:
        return self.index.find((self.root_time + depth, *model.get_state_key(state)))

    def add_node(self, model: Model, state: Label, depth: int) -> int:
        time = self.root_time + depth
        node = self.nodes[self.index.add((time, *model.get_state_key(state)))]
        action_count = len(model.get_legal_actions(state))
        node["time"] = time
        node["first_edge"] = self.edge_count
        node["action_count"] = action_count
        node["first_action"] = int(model.draw_uniform() * action_count)
        node["min_return"] = math.inf
        node["max_return"] = -math.inf
        self.node_count += 1
        self.edge_count += action_count
        return self.node_count - 1

    def select_action_index(self, node: np.void) -> int:
        """Take untried actions first, then maximize Q + c · range · √(ln N(s) / N(s,a))."""
        visit_count = node["visit_count"]
        action_count = node["action_count"]
        return_range = node["max_return"] - node["min_return"]
        if visit_count < action_count or return_range == 0:
            return int((node["first_action"] + visit_count) % action_count)
        bonus_scale = self.c * return_range * math.sqrt(math.log(visit_count))
        best_bound = -math.inf
        best_index = 0
        for action_index in range(action_count):
            edge = self.edges[np.uint64(node["first_edge"] + action_index)]
            bound = edge["mean_return"] + bonus_scale * edge["inverse_sqrt_count"]
            best_index = action_index if bound > best_bound else best_index
            best_bound = bound if bound > best_bound else best_bound
        return best_index

    def get_edge_action(
        self, model: Model, state: Label, node: np.void, action_index: int
    ) -> Label:
        """Cache the action on first use: listing legal actions can cost more than a step."""
        edge = node["first_edge"] + action_index
        if node["visit_count"] < node["action_count"]:
            actions = model.get_legal_actions(state)
            validate_action_count(len(actions), node["action_count"])
            model.write_action(self.actions, edge, model.get_action(actions, action_index))
        return model.read_action(self.actions, edge)

    def run_simulation(self, model: Model, policy: Policy) -> None:
        """Descend from the root, add one node, run a rollout from it, and back up the return."""
        state = model.sample_initial_state()
        node_index = self.root
        depth = 0
        leaf_value = 0.0
        final_discount = 0.0
        while True:
            node = self.nodes[np.uint64(node_index)]
            step = self.path[np.uint64(depth)]
            action_index = self.select_action_index(node)
            action = self.get_edge_action(model, state, node, action_index)
            state, reward, terminated = model.step(state, action)
            step["node"] = node_index
            step["edge"] = node["first_edge"] + action_index
            step["reward"] = reward
            depth += 1
            if terminated:
                break
            node_index = (
                self.find_node(model, state, depth) if depth < len(self.path) else NOT_FOUND
            )
            if node_index == NOT_FOUND:
                can_grow = self.node_count < MAX_NODES and self.edge_count < MAX_EDGES
                if can_grow and depth < len(self.path):
                    self.add_node(model, state, depth)
                leaf_value, _, final_discount, _ = run_rollout(
                    model, policy, state, self.gamma, len(self.path) - depth, 0
                )
                break
        self.is_truncated |= (
            final_discount > 0 and final_discount * self.gamma**depth > NEGLIGIBLE_DISCOUNT
        )
        self.backpropagate(depth, leaf_value)

    def backpropagate(self, path_length: int, value: float) -> None:
        """Update the statistics along the path, from a leaf with this `value` to the root."""
        for depth in range(path_length - 1, -1, -1):
            step = self.path[np.uint64(depth)]
            node = self.nodes[step["node"]]
            edge = self.edges[step["edge"]]
            value = step["reward"] + self.gamma * value
            node["visit_count"] += 1
            node["min_return"] = min(node["min_return"], value)
            node["max_return"] = max(node["max_return"], value)
            # Welford's online mean and variance.
            edge["visit_count"] += 1
            step_size = 1 / edge["visit_count"]
            deviation = value - edge["mean_return"]
            edge["mean_return"] += step_size * deviation
            edge["squared_deviations"] += deviation * (value - edge["mean_return"])
            edge["inverse_sqrt_count"] = math.sqrt(step_size)

    def prune_before(self, time: int, spare_capacity: int) -> None:
        """Remove the nodes before `time`, and reserve `spare_capacity` more nodes and edges."""
        self.grow_buffers()
        is_retained = self.nodes["time"][: self.node_count] >= time
        nodes = self.nodes[: self.node_count][is_retained]
        action_counts = nodes["action_count"]
        first_edges = action_counts.cumsum() - action_counts
        self.node_count = len(nodes)
        self.edge_count = int(action_counts.sum())
        edge_shifts = (nodes["first_edge"] - first_edges).repeat(action_counts)
        retained_edges = edge_shifts + np.arange(self.edge_count)
        nodes["first_edge"] = first_edges
        self.edges = pad_rows(self.edges[retained_edges], self.edge_count + spare_capacity)
        self.actions = pad_rows(self.actions[retained_edges], len(self.edges))
        self.nodes = pad_rows(nodes, len(nodes) + spare_capacity)
        self.index.retain_keys(is_retained, len(self.nodes))

    def grow_buffers(self) -> None:
        if self.edge_count > len(self.edges):
            self.edges = pad_rows(self.edges, 2 * self.edge_count)
            self.actions = pad_rows(self.actions, len(self.edges))
        if self.node_count == len(self.nodes):
            self.nodes = pad_rows(self.nodes, min(4 * self.node_count, MAX_NODES + 1))
            self.index.retain_keys(np.ones(self.node_count, bool), len(self.nodes))


@kernel
def _run_simulations(model: Model, policy: Policy, tree: Tree, max_simulations: int) -> int:
    """Return how many simulations ran before a buffer filled. With 0, only look up the root."""
    if tree.root == NOT_FOUND:
        tree.root = tree.find_node(model, model.sample_initial_state(), 0)
    if tree.root == NOT_FOUND and max_simulations:
        tree.root = tree.add_node(model, model.sample_initial_state(), 0)
    simulation_count = 0
    while simulation_count < max_simulations and tree.has_capacity():
        tree.run_simulation(model, policy)
        simulation_count += 1
    return simulation_count


class TreeSearch:
    """Runs UCT for successive decisions. With `reuse`, the tree is kept between them."""

    def __init__(
        self, context: SearchContext, gamma: float, depth: int, c: float, reuse: bool
    ) -> None:
        self.context = context
        self.tree = Tree(context.get_word_counts(), gamma, depth, c)
        self.reuse = reuse
        self.is_reusable = False
        self.kernel_args = (context.model, context.policy, self.tree)
        self.run_simulations = select_implementation(_run_simulations, *self.kernel_args, 0)

    def set_root(self, state: Label) -> tuple[Label, Sequence[Label]]:
        return self.context.set_initial_state(state)

    def run(self, action_count: int, budget: SearchBudget) -> SearchResult:
        tree = self.tree
        max_simulations, timeout = budget.resolve_limits(DEFAULT_SIMULATIONS)
        with self.context.translate_errors():
            self._advance_root()
            simulation_count = run_in_time_slices(
                self._run_batch, max(max_simulations, action_count), timeout, action_count
            )
        # Truncated returns cover one step fewer than the next decision's, so they cannot be pooled.
        self.is_reusable = self.reuse and not tree.is_truncated
        root = tree.nodes[tree.root]
        validate_action_count(root["action_count"], action_count)
        edges = tree.edges[root["first_edge"] :][:action_count].copy()
        visit_counts = edges["visit_count"].astype(int)
        return summarize_returns(
            edges["mean_return"], edges["squared_deviations"], visit_counts, simulation_count
        )

    def _advance_root(self) -> None:
        """Advance one time step. Keep the later nodes if the new root is one of them."""
        tree = self.tree
        tree.root_time += 1
        tree.root = NOT_FOUND
        # False until the search returns: an exception can leave the tree inconsistent.
        was_reusable = self.is_reusable
        self.is_reusable = False
        if was_reusable:
            self.run_simulations(*self.kernel_args, 0)
        if tree.root == NOT_FOUND:
            tree.node_count = 0
            tree.edge_count = 0
        tree.prune_before(tree.root_time, _INITIAL_CAPACITY)
        tree.root = NOT_FOUND
        tree.is_truncated = False

    def _run_batch(self, max_simulations: int) -> int:
        self.tree.grow_buffers()
        return self.run_simulations(*self.kernel_args, max_simulations)
