"""The step, episode and reward counters of a run."""

from glie.jit.saved_state import SavedState, StateReader
from glie.jit.structs import JitStruct

NO_STATE = -1
NO_LIMIT = 2**62


class Clock(JitStruct):
    """The counters of a run, its current state, and the flag that pauses the compiled loop."""

    def __init__(self) -> None:
        self.steps = 0
        self.episodes = 0
        """The number of episodes that have ended."""
        self.truncations = 0
        self.episode_start_step = 0
        """The step count when the current episode started."""
        self.episode_return = 0.0
        self.completed_return = 0.0
        """The sum of the undiscounted returns of all episodes that have ended."""
        self.state = NO_STATE
        """The state in which the loop stopped, or NO_STATE between episodes."""
        self.is_paused = False
        """Makes the loop return to Python after this step, for example to grow a full buffer."""

    def get_saved_state(self) -> SavedState:
        return {
            "steps": self.steps,
            "episodes": self.episodes,
            "truncations": self.truncations,
            "episode_start_step": self.episode_start_step,
            "episode_return": self.episode_return,
            "completed_return": self.completed_return,
            "state": self.state,
        }

    def set_saved_state(self, reader: StateReader) -> None:
        self.steps = reader.read_integer("steps")
        self.episodes = reader.read_integer("episodes")
        self.truncations = reader.read_integer("truncations", stop=self.episodes + 1)
        self.episode_start_step = reader.read_integer("episode_start_step", stop=self.steps + 1)
        self.episode_return = reader.read_float("episode_return")
        self.completed_return = reader.read_float("completed_return")
        self.state = reader.read_integer("state", NO_STATE)

    def get_episode_length(self) -> int:
        return self.steps - self.episode_start_step

    def end_episode(self, truncated: bool) -> None:
        self.episodes += 1
        self.truncations += truncated
        self.episode_start_step = self.steps
        self.completed_return += self.episode_return
        self.episode_return = 0.0
