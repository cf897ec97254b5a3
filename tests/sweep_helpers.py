from polars.testing import assert_frame_equal

import glie

Q_LEARNING = glie.QLearning(alpha=0.25, epsilon=0.2)


def assert_same_frame(left, right):
    assert_frame_equal(left, right, check_exact=True)


def assert_same_results(left, right):
    assert_same_frame(left.runs, right.runs)
    assert_same_frame(left.curves, right.curves)


USER_MODULE_TEMPLATE = """
import glie


def step(state, action, rng):
    next_state = min(max(state + (action if rng.random() < 0.8 else -action), 0), 5)
    return next_state, {prize} if next_state == 5 else 0.0, next_state == 5


corridor = glie.Simulator(
    step, start=0, actions=[-1, 1], gamma=0.9, time_limit=30, compile={compiled}
)


class Damped(glie.Method):
    damping: float = 0.9

    def learn(self, step):
        next_value = self.damping * step.discount * self.q.max(step.next_state)
        self.q.update(step.state, step.action, step.reward + next_value)
"""
