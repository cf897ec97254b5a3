"""Stores a sweep's finished blocks, in memory or in a directory from which the sweep can resume."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from polars.exceptions import PolarsError
from polars.io.plugins import register_io_source

from glie.core.atomic_write import FilePath, WriteError, write_atomically
from glie.core.errors import CheckpointError, ConfigurationError, GlieError, logger
from glie.experiments.accumulator import BlockTables
from glie.experiments.manifest import SweepManifest
from glie.experiments.moments import build_mean_curve
from glie.experiments.plan import OPTIONAL_TABLES, Block, SweepPlan
from glie.io.checked_parquet import read_checksummed_parquet, write_checksummed_parquet
from glie.serialization.migration.archives import migrate_sweep_manifest
from glie.serialization.migration.identities import find_outdated_conditions, is_same_sweep

_FORMAT_VERSION = 2
_MANIFEST_FILE = "sweep.json"
_LOCK_FILE = ".sweep.lock"
_PARTS_DIRECTORY = "parts"
_MANIFEST_ERRORS = (ValueError, TypeError, LookupError, AttributeError, OverflowError, PolarsError)
_LAST_COLUMNS = {"policy_failed": 1, "failure": 2}


class Store:
    """Holds the blocks in memory."""

    def __init__(self, manifest: SweepManifest) -> None:
        self.manifest = manifest
        optional_names = [OPTIONAL_TABLES[name] for name in manifest.keep]
        self.part_names = {"runs": "runs", "curves": "moments"}
        """For each result table, the block table that it is built from."""
        self.part_names |= {name: name for name in optional_names}
        self._blocks: dict[Block, BlockTables] = {}

    def is_complete(self, block: Block) -> bool:
        return block in self._blocks

    def has_unsaved_runs(self) -> bool:
        """Return whether a successful run exists only in memory."""
        return any("moments" in tables for tables in self._blocks.values())

    def write_block(self, block: Block, tables: BlockTables) -> None:
        self._blocks[block] = tables

    def read_part(self, block: Block, part_name: str) -> pl.DataFrame | None:
        return self._blocks.get(block, {}).get(part_name)

    def read_table(self, name: str) -> pl.DataFrame:
        return _concatenate(list(self.iterate_chunks(name))).rechunk()

    def iterate_chunks(self, name: str) -> Iterator[pl.DataFrame]:
        """Yield a result table's rows in order, each prefixed with its condition's keys."""
        yield self._create_empty_table(name)
        for index in range(self.manifest.condition_count):
            keys = self.manifest.condition_keys.slice(index, 1)
            for frame in self._iterate_condition_frames(index, name):
                key_columns = [key.new_from_index(0, len(frame)) for key in keys]
                yield pl.DataFrame([*key_columns, *frame])

    def _iterate_condition_frames(self, index: int, name: str) -> Iterator[pl.DataFrame]:
        blocks = self.manifest.iterate_blocks(index)
        parts = (self.read_part(block, self.part_names[name]) for block in blocks)
        frames = (part for part in parts if part is not None)
        if name != "curves":
            yield from frames
        elif (mean_curve := build_mean_curve(frames, self.manifest.unit)) is not None:
            yield mean_curve

    def _create_empty_table(self, name: str) -> pl.DataFrame:
        """Return the columns that the table has even with no finished run."""
        run_schema = {"seed": pl.Int64, "failure": pl.String} if name == "runs" else {}
        return pl.DataFrame(schema={**self.manifest.condition_keys.schema, **run_schema})


class DirectoryStore(Store):
    """Writes each block to its own files. The `runs` part is written last, and commits it."""

    def __init__(self, manifest: SweepManifest, path: Path) -> None:
        super().__init__(manifest)
        self.path = path
        self._is_initialized = False

    @staticmethod
    def read(path: FilePath) -> "DirectoryStore":
        return DirectoryStore(_read_manifest(path), Path(path))

    def get_table_path(self, name: str) -> Path:
        return self.path / f"{name}.parquet"

    def _get_part_path(self, block: Block, part_name: str) -> Path:
        file_name = f"{block.condition_index}-{block.start}-{block.size}.{part_name}"
        return self.path / _PARTS_DIRECTORY / file_name

    def is_complete(self, block: Block) -> bool:
        """A block with a failed run is incomplete, since the error may have been transient."""
        if not all(self._get_part_path(block, name).exists() for name in self.part_names.values()):
            return False
        try:
            runs = _read_parquet(self._get_part_path(block, "runs"), ["failure"])
        except GlieError:
            return False
        return runs["failure"].null_count() == block.size

    def initialize(self) -> None:
        """Write the manifest, and delete the result tables, which new blocks make stale."""
        for name in self.part_names:
            self.get_table_path(name).unlink(missing_ok=True)
        with write_atomically(self.path / _MANIFEST_FILE) as file:
            file.write(json.dumps({"format": _FORMAT_VERSION} | self.manifest.to_json()).encode())
        (self.path / _PARTS_DIRECTORY).mkdir(exist_ok=True)
        self._is_initialized = True

    def write_block(self, block: Block, tables: BlockTables) -> None:
        with _translate_write_errors(self.path):
            if not self._is_initialized:
                self.initialize()
            for name in sorted(tables, key=lambda name: name == "runs"):
                path = self._get_part_path(block, name)
                write = tables[name].write_parquet
                write_checksummed_parquet(path, write, compression="lz4", statistics=False)

    def discard_conditions(self, indices: list[int]) -> None:
        """Delete these conditions' blocks, unless the sweep is complete and so adds no runs."""
        if not indices or all(map(self.is_complete, self.manifest.iterate_blocks())):
            return
        logger.warning(
            "%s holds runs from an earlier glie, whose defaults differed. They are run again for "
            "%d of the conditions, so that all seeds are comparable.",
            self.path,
            len(indices),
        )
        for index in indices:
            for block in self.manifest.iterate_blocks(index):
                self._get_part_path(block, "runs").unlink(missing_ok=True)

    def read_part(self, block: Block, part_name: str) -> pl.DataFrame | None:
        path = self._get_part_path(block, part_name)
        is_committed = self._get_part_path(block, "runs").exists()
        return _read_parquet(path) if is_committed and path.exists() else None

    def read_table(self, name: str) -> pl.DataFrame:
        path = self.get_table_path(name)
        if not path.exists():
            return super().read_table(name)
        frame = _read_parquet(path, self._create_empty_table(name).columns)
        if not frame["variant"].is_in(self.manifest.variants).all():
            raise CheckpointError(f"{path} is from another sweep. Delete it and sweep again.")
        return frame

    def write_table(self, name: str) -> None:
        """Stream a result table from the parts to its file, in bounded memory."""
        schemas = dict.fromkeys(tuple(chunk.schema.items()) for chunk in self.iterate_chunks(name))
        header = _concatenate([pl.DataFrame(schema=dict(schema)) for schema in schemas])

        def iterate_uniform_chunks(*_: object) -> Iterator[pl.DataFrame]:
            for chunk in self.iterate_chunks(name):
                yield chunk if chunk.schema == header.schema else _concatenate([header, chunk])

        table = register_io_source(iterate_uniform_chunks, schema=header.schema)
        write_checksummed_parquet(self.get_table_path(name), table.sink_parquet)


def save_store(store: Store, path: FilePath) -> None:
    """Copy `store` to a new or empty directory."""
    target = DirectoryStore(store.manifest, Path(path))
    with _translate_write_errors(target.path):
        target.path.mkdir(parents=True, exist_ok=True)
        if any(target.path.iterdir()):
            raise ConfigurationError(f"{path} is not empty. Save the sweep to a new directory.")
        target.initialize()
        for block in store.manifest.iterate_blocks():
            parts = {name: store.read_part(block, name) for name in store.part_names.values()}
            tables = {name: part for name, part in parts.items() if part is not None}
            target.write_block(block, tables)
        for name in store.part_names:
            table = store.read_table(name)
            write_checksummed_parquet(target.get_table_path(name), table.write_parquet)


@contextlib.contextmanager
def open_sweep_directory(directory: FilePath, plan: SweepPlan) -> Iterator[DirectoryStore]:
    """Lock a new directory, or one that holds this sweep with a prefix of its seeds.

    The result tables are written when the context exits without an exception.
    """
    path = Path(directory)
    store = DirectoryStore(SweepManifest.from_plan(plan), path)
    with _translate_write_errors(path):
        path.mkdir(parents=True, exist_ok=True)
    with _lock_directory(path):
        with _translate_write_errors(path):
            if (path / _MANIFEST_FILE).exists():
                saved = _read_manifest(path)
                _validate_same_sweep(path, saved, store.manifest, plan)
                store.manifest = dataclasses.replace(store.manifest, block_sizes=saved.block_sizes)
                store.discard_conditions(find_outdated_conditions(saved.identity, plan))
            else:
                _reject_foreign_files(store)
        yield store
        with _translate_write_errors(path):
            for name in store.part_names:
                if not store.get_table_path(name).exists():
                    store.write_table(name)


@contextlib.contextmanager
def _lock_directory(path: Path) -> Iterator[None]:
    """The operating system releases the lock if the process is killed."""
    import filelock

    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(path / _LOCK_FILE, blocking=False))
        except filelock.Timeout:
            raise ConfigurationError(
                f"Another sweep is using {path}. Wait for it, or use another directory."
            ) from None
        except OSError:
            pass  # A finished sweep in a read-only directory must still open.
        yield


@contextlib.contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.__cause__ if isinstance(error, WriteError) else error
        raise GlieError(
            f"Cannot write the sweep to {path}: {getattr(cause, 'strerror', None) or cause}. Fix "
            "that and sweep again, which keeps the stored runs."
        ) from error


def _concatenate(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Problems may differ in their metrics, and in the types of their labels."""
    frame = pl.concat(frames, how="diagonal_relaxed")
    return frame[sorted(frame.columns, key=lambda name: _LAST_COLUMNS.get(name, 0))]


def _read_parquet(path: Path, required_columns: Sequence[str] = ()) -> pl.DataFrame:
    try:
        frame = pl.read_parquet(read_checksummed_parquet(path))
        for name in required_columns:
            frame.get_column(name)
    except (OSError, PolarsError) as error:
        raise CheckpointError(f"{path} is damaged ({error}). Delete it and sweep again.") from None
    return frame


def _read_manifest(directory: FilePath) -> SweepManifest:
    path = Path(directory, _MANIFEST_FILE)
    try:
        contents = path.read_bytes()
    except FileNotFoundError:
        raise CheckpointError(
            f"{directory} has no {_MANIFEST_FILE}, so it is not a sweep's directory."
        ) from None
    except OSError as error:
        raise CheckpointError(f"Cannot read {path}: {error.strerror}.") from None
    is_newer = False
    with contextlib.suppress(*_MANIFEST_ERRORS):
        stored = json.loads(contents)
        version = stored.pop("format")
        is_newer = version > _FORMAT_VERSION
        if not is_newer:
            manifest = SweepManifest.from_json(migrate_sweep_manifest(version, stored))
            if manifest.is_valid():
                return manifest
    if is_newer:
        raise CheckpointError(f"{directory} holds a sweep from a newer glie. Upgrade to open it.")
    raise CheckpointError(f"{path} is damaged, or is not from a sweep. Use another directory.")


def _reject_foreign_files(store: DirectoryStore) -> None:
    for path in (store.path / _PARTS_DIRECTORY, *map(store.get_table_path, store.part_names)):
        if path.exists():
            raise ConfigurationError(f"{path} is not from a sweep. Use another directory.")


def _validate_same_sweep(
    path: Path, saved: SweepManifest, current: SweepManifest, plan: SweepPlan
) -> None:
    if not is_same_sweep(saved.identity, current.identity, plan, saved.block_sizes):
        methods = ", ".join(dict.fromkeys(saved.methods))
        problems = ", ".join(problem["name"] for problem in saved.problems)
        raise CheckpointError(
            f"{path} holds a different experiment ({methods} on {problems}): a problem, method, "
            "setting, budget or piece of code has changed. Use another directory."
        )
    seed_prefix = current.seeds[: len(saved.seeds)]
    # Ranges compare in constant time. A list never equals a range, so fall back to the elements.
    if seed_prefix != saved.seeds and not np.array_equal(seed_prefix, saved.seeds):
        raise CheckpointError(
            f"{path} holds a different experiment, with {len(saved.seeds):,} seeds from "
            f"{saved.seeds[0]}. Give the same seeds, append to them, or use another directory."
        )
