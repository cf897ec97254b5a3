"""An empirical model of the reachable states, with one node per state whichever path reached it."""

import numpy as np

from glie.core.arrays import Array, Floats
from glie.core.labels import Label
from glie.core.protocols import Model, Policy
from glie.jit.kernel import kernel
from glie.jit.structs import JitStruct
from glie.planning.search import NEGLIGIBLE_DISCOUNT, validate_action_count
from glie.planning.storage import WordCounts, create_action_buffer, create_index, pad_rows
from glie.planning.stratification import stratify_next_draw
from glie.runtime.hash_index import NOT_FOUND
from glie.runtime.rollouts import run_rollout

TERMINAL_NODE = -1
MAX_OUTCOMES = 2_000_000
MAX_TABLE_SIZE = 20_000_000
"""The limit on expanded nodes × their largest action count. A search stops at either limit."""
_MIN_SAMPLES_PER_EDGE = 2
_CHALLENGER_PROBABILITY = 0.25
_MIN_CAPACITY = 1024


class Graph(JitStruct):
    """A node is a state. An expanded node has an edge for each legal action. An outcome records
    the transitions from one edge to one node, or to `TERMINAL_NODE`.

    If `is_exhaustive`, every node is expanded when it is discovered. Otherwise a node is valued by
    rollouts until it has been reached often enough to justify expanding it.

    Half of the steps are spent on simulations from the root, which follow each node's greedy
    action or its challenger. The other half sweep over all edges, so that no action is abandoned
    because of its first samples.

    A row of moments holds the count, the sum and the sum of squares of some samples.
    """

    def __init__(
        self,
        word_counts: WordCounts,
        generator_state: Array,
        gamma: float,
        depth: int,
        is_exhaustive: bool,
    ) -> None:
        self.generator_state = generator_state
        self.gamma = gamma
        self.depth = depth
        self.is_exhaustive = is_exhaustive
        self.is_time_indexed = not is_exhaustive and gamma**depth > NEGLIGIBLE_DISCOUNT
        """If so, a node is a (state, time step) pair, so that all paths have the same horizon."""
        self.max_exhaustive_edges = 0

        # Arrays indexed by node.
        self.nodes = create_index(word_counts and word_counts[0] + 1)
        self.first_edges = np.zeros(0, np.int64)
        self.action_counts = np.zeros(0, np.int64)
        """0 for a node that is not expanded."""
        self.greedy_actions = np.zeros(0, np.int64)
        self.challenger_actions = np.zeros(0, np.int64)
        self.rollout_moments: Floats = np.zeros((0, 3))
        self.node_count = 0
        self.expanded_count = 0
        self.max_action_count = 0
        self.root = NOT_FOUND
        self.pending_node = NOT_FOUND
        """The node that is due to be expanded."""

        # Arrays indexed by edge.
        self.actions = create_action_buffer(word_counts)
        self.source_nodes = np.zeros(0, np.int64)
        self.last_draws = np.zeros(0, np.uint64)
        """The first random word of the edge's latest sample, or 0 before any."""
        self.edge_count = 0
        self.required_edge_capacity = 0

        # Arrays indexed by outcome.
        self.outcomes = create_index(word_counts and 1)
        self.outcome_keys = np.zeros(0, np.int64)
        """Each is `edge << 32 | next_node + 1`."""
        self.reward_moments: Floats = np.zeros((0, 3))
        self.outcome_count = 0

        # The allocation of steps.
        self.step_count = 0
        self.initial_sample_count = 0
        """How many of the samples that every new edge requires have been taken."""
        self.sweep_edge = 0
        self.step_balance = 0
        """Steps spent on simulations minus steps spent on sweeps."""

        # Simulations from the root.
        self.root_candidates = np.zeros(0, np.int64)
        """The first actions that simulations cycle through."""
        self.root_visit_counts = np.zeros(0, np.int64)
        self.simulation_count = 0
        self.current_node = NOT_FOUND
        """The position of the simulation in progress, if there is one."""
        self.current_depth = 0

    def has_capacity(self) -> bool:
        return (
            self.node_count < len(self.first_edges)
            and self.outcome_count < len(self.outcome_keys)
            and self.required_edge_capacity <= len(self.source_nodes)
        )

    def grow_buffers(self) -> None:
        if self.node_count == len(self.first_edges):
            capacity = 4 * self.node_count + _MIN_CAPACITY
            self.first_edges = pad_rows(self.first_edges, capacity)
            self.action_counts = pad_rows(self.action_counts, capacity)
            self.greedy_actions = pad_rows(self.greedy_actions, capacity)
            self.challenger_actions = pad_rows(self.challenger_actions, capacity)
            self.rollout_moments = pad_rows(self.rollout_moments, capacity)
            self.nodes.retain_keys(np.ones(self.node_count, bool), capacity)
        if self.outcome_count == len(self.outcome_keys):
            capacity = 4 * self.outcome_count + _MIN_CAPACITY
            self.outcome_keys = pad_rows(self.outcome_keys, capacity)
            self.reward_moments = pad_rows(self.reward_moments, capacity)
            self.outcomes.retain_keys(np.ones(self.outcome_count, bool), capacity)
        if self.required_edge_capacity > len(self.source_nodes):
            capacity = 4 * self.required_edge_capacity
            self.source_nodes = pad_rows(self.source_nodes, capacity)
            self.actions = pad_rows(self.actions, capacity)
            self.last_draws = pad_rows(self.last_draws, capacity)

    def exceeds_exhaustive_limit(self) -> bool:
        return self.is_exhaustive and self.edge_count > self.max_exhaustive_edges

    def is_full(self) -> bool:
        table_size = self.expanded_count * self.max_action_count
        is_too_large = self.outcome_count >= MAX_OUTCOMES or table_size >= MAX_TABLE_SIZE
        return is_too_large or self.exceeds_exhaustive_limit()

    def get_min_samples(self) -> int:
        """Return the number of samples that each new edge requires."""
        return 1 if self.is_exhaustive else _MIN_SAMPLES_PER_EDGE

    def is_solvable(self) -> bool:
        """Return whether every edge has samples, and every node that they reach has a value."""
        min_expanded = self.node_count if self.is_exhaustive else 1
        are_edges_sampled = self.initial_sample_count == self.edge_count * self.get_min_samples()
        return are_edges_sampled and self.expanded_count >= min_expanded

    def get_node_to_expand(self) -> int:
        if self.is_exhaustive and self.expanded_count < self.node_count:
            return self.expanded_count
        return self.pending_node

    def find_or_add_node(self, model: Model, state: Label, time: int) -> int:
        key = (*model.get_state_key(state), time)
        node = self.nodes.find(key)
        if node == NOT_FOUND:
            node = self.nodes.add(key)
            self.node_count += 1
        return node

    def expand_node(self, model: Model, node: int) -> None:
        """Add the node's edges or, if they do not fit, only record the required capacity."""
        # An interpreted model reads the list of an `ObjectIndex` as it would an array.
        state = model.read_state(self.nodes.rows, node)  # type: ignore[arg-type]
        actions = model.get_legal_actions(state)
        first_edge = self.edge_count
        action_count = len(actions)
        self.required_edge_capacity = first_edge + action_count
        if first_edge + action_count <= len(self.source_nodes):
            for action_index in range(action_count):
                edge = first_edge + action_index
                self.source_nodes[edge] = node
                model.write_action(self.actions, edge, model.get_action(actions, action_index))
            self.first_edges[node] = first_edge
            self.action_counts[node] = action_count
            self.greedy_actions[node] = NOT_FOUND
            self.edge_count = first_edge + action_count
            self.max_action_count = max(self.max_action_count, action_count)
            self.expanded_count += 1
            self.pending_node = NOT_FOUND

    def sample_edge(self, model: Model, policy: Policy, edge: int) -> int:
        """Sample and record one transition along `edge`. Return the next node."""
        source = self.source_nodes[edge]
        self.last_draws[edge] = stratify_next_draw(self.generator_state, self.last_draws[edge])
        state = model.read_state(self.nodes.rows, source)  # type: ignore[arg-type]
        next_state, reward, terminated = model.step(state, model.read_action(self.actions, edge))
        time = self.nodes.rows[source][-1] + 1 if self.is_time_indexed else 0
        terminated = terminated or time == self.depth
        node = TERMINAL_NODE if terminated else self.find_or_add_node(model, next_state, time)
        outcome_key = edge << 32 | node + 1
        outcome = self.outcomes.find((outcome_key,))
        if outcome == NOT_FOUND:
            outcome = self.outcomes.add((outcome_key,))
            self.outcome_keys[outcome] = outcome_key
            self.outcome_count = outcome + 1
        _update_moments(self.reward_moments, outcome, reward)
        self.step_count += 1
        if not (terminated or self.is_exhaustive or self.action_counts[node]):
            remaining_depth = self.depth - max(time, 1)
            rollout_return, _, _, rollout_length = run_rollout(
                model, policy, next_state, self.gamma, remaining_depth, 0
            )
            _update_moments(self.rollout_moments, node, rollout_return)
            self.step_count += rollout_length
            # An expansion takes half this many rollouts, so it cannot trigger a cascade of others.
            expansion_threshold = 2 * _MIN_SAMPLES_PER_EDGE * self.action_counts[source]
            if self.rollout_moments[node, 0] >= expansion_threshold:
                self.pending_node = node
        return node

    def select_action_index(self, model: Model, node: int) -> int:
        """Select the next action of the current simulation."""
        if self.current_depth == 0:
            validate_action_count(self.action_counts[node], len(self.root_visit_counts))
            action_index = self.root_candidates[self.simulation_count % len(self.root_candidates)]
            self.root_visit_counts[action_index] += 1
            self.simulation_count += 1
            return int(action_index)
        if self.greedy_actions[node] == NOT_FOUND:
            return int(model.draw_uniform() * self.action_counts[node])
        if model.draw_uniform() < _CHALLENGER_PROBABILITY:
            return int(self.challenger_actions[node])
        return int(self.greedy_actions[node])

    def advance_simulation(self, model: Model, node: int) -> None:
        """Continue with probability γ, so that states are sampled by their discounted occupancy."""
        self.current_depth += 1
        can_continue = (
            node != TERMINAL_NODE
            and self.action_counts[node] > 0
            and self.current_depth < self.depth
        )
        self.current_node = (
            node if can_continue and model.draw_uniform() < self.gamma else NOT_FOUND
        )


def _update_moments(moments: Floats, row: int, value: float) -> None:
    moments[row, 0] += 1
    moments[row, 1] += value
    moments[row, 2] += value * value


@kernel
def sample_graph(
    model: Model, policy: Policy, graph: Graph, max_steps: int, max_simulations: int
) -> None:
    """Sample until the graph's total steps or simulations reach the limit, or a buffer fills."""
    if graph.root == NOT_FOUND:
        graph.root = graph.find_or_add_node(model, model.sample_initial_state(), 0)
        graph.pending_node = NOT_FOUND if graph.is_exhaustive else graph.root
    while graph.step_count < max_steps and graph.has_capacity():
        previous_step_count = graph.step_count
        balance_sign = 0  # +1 for a simulation's step, -1 for a sweep's, 0 for an initial sample.
        if graph.initial_sample_count < graph.edge_count * graph.get_min_samples():
            edge = graph.initial_sample_count // graph.get_min_samples()
            graph.initial_sample_count += 1
        elif graph.is_full() and (graph.is_exhaustive or graph.simulation_count):
            break
        elif graph.get_node_to_expand() != NOT_FOUND:
            graph.expand_node(model, graph.get_node_to_expand())
            continue
        elif graph.current_node == NOT_FOUND and graph.simulation_count >= max_simulations:
            break
        elif graph.current_node == NOT_FOUND and graph.step_balance > 0:
            edge = graph.sweep_edge + 1 if graph.sweep_edge + 1 < graph.edge_count else 0
            graph.sweep_edge = edge
            balance_sign = -1
        else:
            if graph.current_node == NOT_FOUND:
                graph.current_node = graph.root
                graph.current_depth = 0
            action_index = graph.select_action_index(model, graph.current_node)
            edge = graph.first_edges[graph.current_node] + action_index
            balance_sign = 1
        next_node = graph.sample_edge(model, policy, edge)
        graph.step_balance += balance_sign * (graph.step_count - previous_step_count)
        if balance_sign == 1:
            graph.advance_simulation(model, next_node)
