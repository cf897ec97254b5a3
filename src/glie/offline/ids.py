"""Episode ids. There may be millions, so they never become Python objects.

The compiled hash table is about five times as fast as Polars at encoding interleaved text ids.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from glie.core.arrays import Array, Integers
from glie.core.errors import DataError
from glie.io.label_encoding import simplify_column
from glie.io.reader import TableReader
from glie.jit.kernel import kernel
from glie.offline.log import Codes

_PUNCTUATION = " .,;:'\"`"


class EpisodeIds(NamedTuple):
    episode: Codes
    """Each row's episode index. Integer ids are sorted, and text ids keep first-seen order."""
    cells: pl.Series
    """For each episode, its id."""
    rank: Integers
    """Each episode's rank, which depends on the ids and not on the row order."""


@kernel
def _encode_hashes(hashes: Array, slots: Array, episode: Codes, first_row: Codes) -> int:
    """Index `hashes` in first-seen order. Return their count, or -1 if `first_row` is full."""
    count = 0
    mask = np.uint64(len(slots) - 1)
    for row in range(len(hashes)):
        slot = hashes[row] & mask
        while slots[slot, 1] and slots[slot, 0] != hashes[row]:
            slot = (slot + np.uint64(1)) & mask
        if not slots[slot, 1]:
            if count == len(first_row):
                return -1
            first_row[count] = row
            count += 1
            slots[slot, 0] = hashes[row]
            slots[slot, 1] = count
        episode[row] = slots[slot, 1] - np.uint64(1)
    return count


def _encode_ids(column: pl.Series) -> EpisodeIds:
    """Encode by 64-bit hash. Among ten million ids, the collision probability is 3e-6."""
    if column.dtype.is_integer() and column.is_sorted():
        episode = column.rle_id().to_numpy(writable=True).view(np.int32)
        return EpisodeIds(episode, column.rle().struct.field("value"), np.arange(episode[-1] + 1))
    hashes = column.hash().to_numpy()
    episode = np.empty(len(column), np.int32)
    capacity = 1 << (len(column) // 8).bit_length()
    count = -1
    while count < 0:
        slots = np.zeros((2 * capacity, 2), np.uint64)
        first_row = np.empty(capacity, np.int32)
        count = _encode_hashes(hashes, slots, episode, first_row)
        capacity = 4 * capacity
    cells = column.gather(first_row[:count])
    rank = np.empty(count, np.int64)
    if not cells.dtype.is_integer():
        rank[np.argsort(hashes[first_row[:count]])] = np.arange(count)
        return EpisodeIds(episode, cells, rank)
    rank[np.argsort(cells.to_numpy())] = np.arange(count)
    return EpisodeIds(rank.astype(np.int32)[episode], cells.sort(), np.arange(count))


def read_ids(rows: TableReader) -> EpisodeIds:
    ids = _encode_ids(rows.read_ids("episode"))
    if ids.cells.dtype.is_integer():
        return ids
    normalized = ids.cells.str.strip_chars().str.normalize("NFC")
    blank_episodes = (normalized == "").arg_true()
    if len(blank_episodes):
        location = rows.format_source_location(np.argmax(ids.episode == blank_episodes[0]))
        raise DataError(f"{location}: {rows.get_header('episode')!r} is empty. Fill it in.")
    return (
        ids
        if normalized.equals(ids.cells)
        else _encode_ids(simplify_column(normalized.gather(ids.episode)))
    )


def find_similar_ids(cells: pl.Series) -> Iterator[list[int]]:
    """Yield groups of episodes whose ids differ only in case, spaces or outer punctuation.

    Yields nothing if many do, as in base 62, since the differences are then intentional.
    """
    if cells.dtype.is_integer():
        return
    keys = cells.str.strip_suffix(".0").str.strip_chars(_PUNCTUATION).str.to_lowercase()
    keys = keys.str.replace_all(" ", "", literal=True).alias("key")
    duplicate_count = len(keys) - keys.hash().n_unique()
    if duplicate_count and (duplicate_count <= 10 or duplicate_count <= len(keys) / 4):
        groups = keys.to_frame().with_row_index().group_by("key", maintain_order=True).agg("index")
        yield from groups.filter(pl.col("index").list.len() > 1)["index"].to_list()
