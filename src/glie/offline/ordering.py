"""Order a log's rows by episode, then time, using whichever columns it has."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, NoReturn

import numpy as np
import polars as pl

from glie.core.arrays import Array, Flags, Integers
from glie.core.errors import DataError
from glie.core.labels import Labels
from glie.io.reader import TableReader
from glie.offline.dependence import encode_pairs
from glie.offline.ids import EpisodeIds


class LogReadOptions(NamedTuple):
    """The arguments of `read_log` that describe the log's structure."""

    ends: str | None
    gaps: str | None
    absent_roles: Sequence[str]
    """The roles that the user disabled with `columns={role: None}`."""


def is_one_step(rows: TableReader, ends: str | None) -> bool:
    linking_roles = ("episode", "next_state", "terminated", "truncated")
    return ends != "truncated" and not any(role in rows for role in linking_roles)


class OrderedRows:
    """A log's columns, sorted by episode and then time. `inferred` lists the assumptions made.

    `columns` maps each role to an array, and is reordered in place.
    """

    def __init__(
        self,
        rows: TableReader,
        states: Labels,
        columns: dict[str, Array],
        ids: EpisodeIds | None,
        options: LogReadOptions,
    ) -> None:
        self.rows = rows
        self.states = states
        self.columns = columns
        self.ids = ids
        self.options = options
        self.inferred: list[str] = []
        self.discount_error: str | None = None
        self.order: Integers | None = None
        """The source row at each index, or None if the rows were already in order."""
        self.one_step = is_one_step(rows, options.ends)
        self.last: Flags = self._group_by_id(ids) if ids else self._group_without_ids()
        """Whether each row is its episode's last."""

    def select_rows(self, indices: Array) -> None:
        self.order = indices if self.order is None else self.order[indices]
        with ThreadPoolExecutor(2) as pool:
            reordered = pool.map(lambda column: column.take(indices), self.columns.values())
            self.columns.update(zip(self.columns, reordered, strict=True))

    def keep_rows(self, is_kept: Flags, is_last: Flags) -> None:
        """Drop the other rows, and the ids of the episodes that lose all theirs."""
        if self.ids:
            has_rows = np.logical_or.reduceat(is_kept, np.flatnonzero(np.roll(self.last, 1)))
            rank = np.argsort(np.argsort(self.ids.rank[has_rows]))
            self.ids = self.ids._replace(cells=self.ids.cells.filter(has_rows), rank=rank)
        self.select_rows(np.flatnonzero(is_kept))
        self.last = is_last[is_kept]

    def compute_step_indices(self) -> Integers:
        """Each row's index within its episode."""
        starts = np.flatnonzero(np.roll(self.last, 1))
        row_count = len(self.last)
        return np.arange(row_count) - np.repeat(starts, np.diff(starts, append=row_count))

    def compute_pair_codes(self) -> Array:
        return encode_pairs(self.columns["state"], self.columns["action"])

    def get_source_rows(self) -> Integers:
        return np.arange(len(self.last)) if self.order is None else self.order

    def raise_at_row(self, index: int | np.integer, message: str) -> NoReturn:
        raise DataError(
            f"{self.rows.format_source_location(self.get_source_rows()[index])}: {message}"
        )

    def compute_end_flags(self) -> Flags:
        all_false = np.zeros(len(self.columns["state"]), np.bool_)
        return self.columns.get("terminated", all_false) | self.columns.get("truncated", all_false)

    def _group_by_id(self, ids: EpisodeIds) -> Flags:
        episode = ids.episode
        if (episode[1:] < episode[:-1]).any():
            # Sorting the ids with their rows packed in is many times faster than a stable argsort.
            packed = np.arange(len(episode))
            packed.view(np.int32)[1::2] = episode
            packed.sort()
            episode = packed.view(np.int32)[1::2].copy()
            self.select_rows(np.bitwise_and(packed, 0xFFFFFFFF, out=packed))
        is_within_episode = episode[1:] == episode[:-1]
        if (time := self.columns.get("time")) is None:
            if self.order is not None and np.any(is_within_episode & (np.diff(self.order) != 1)):
                self.inferred.append("Episodes are interleaved: each keeps the file's order.")
        elif np.any(is_within_episode & (time[1:] < time[:-1])):
            keys = pl.DataFrame({"episode": episode, "time": time})
            sorted_indices = keys.select(pl.arg_sort_by(keys.columns, maintain_order=True))
            self.select_rows(sorted_indices.to_series().to_numpy())
        return np.append(~is_within_episode, True)

    def _group_without_ids(self) -> Flags:
        columns = self.columns
        time = self.columns.get("time")
        if self.one_step:
            if time is not None and "episode" not in self.options.absent_roles:
                self._check_time_is_not_step_index(time)
            self.inferred.append("No episodes or next states: each row is a one-step decision.")
            return np.ones(len(self.rows), np.bool_)
        if time is not None and (time[1:] < time[:-1]).any():
            order = np.argsort(time)
            if np.diff(time[order]).all():  # Times that repeat are steps within episodes.
                self.select_rows(order)
                time = columns["time"]
        last = self.compute_end_flags()
        rule = "all the rows are one history"
        if time is not None:
            last[:-1] |= time[1:] < time[:-1]
            rule = "an episode runs on until time starts again"
        if "next_state" in columns:
            last[:-1] |= columns["next_state"][:-1] != columns["state"][1:]
            rule = "an episode follows the chain of next states"
        elif "terminated" in columns or "truncated" in columns:
            rule = "an episode runs on until a row is marked to end"
        self.inferred.append(f"No episode ids: {rule}.")
        last[-1] = True
        return last

    def _check_time_is_not_step_index(self, time: Array) -> None:
        """Times such as 0, 1, 2, 0, 1 imply episodes, so the rows are not one-step decisions."""
        is_increment = np.diff(time) == 1
        is_restart = time[1:] == time[0]
        if is_increment.any() and is_restart.any() and (is_increment | is_restart).all():
            raise DataError(
                f"{self.rows.name} has no episode column, yet {self.rows.get_header('time')!r} "
                "counts steps and starts again. Say which column is the episode with --column "
                "episode=NAME, or give --column episode= with no name if each row stands alone."
            )
