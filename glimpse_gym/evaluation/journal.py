"""Computes rows in batches, and stores each batch at once so that an interrupted evaluation can resume."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.pool import ThreadPool
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from glimpse_gym import distributed
from glimpse_gym.evaluation.columns import Columns, get_columns, to_array
from glimpse_gym.evaluation.rollout import reseed_global_generators, seed_global_generators
from glimpse_gym.progress import track_progress

INDEX_COLUMN = "row.index"
MERGED_ROW_COUNT = 4096
"""Batches are merged up to this many rows, because each costs about a kilobyte per column."""


class Journal:
    """An append-only store of rows in `directory`, by the name of the part of an evaluation that made them.

    Each instance appends to its own Arrow stream per part. Rows survive a kill once `append` has returned.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._streams: dict[str, tuple[Path, pa.Schema]] = {}

    def append(self, part: str, rows: pa.Table) -> None:
        messages = [batch.serialize() for batch in rows.to_batches()]
        if part not in self._streams or self._streams[part][1] != rows.schema:
            (self.directory / part).mkdir(parents=True, exist_ok=True)
            self._streams[part] = (
                self.directory / part / f"{time.time_ns()}-{os.getpid()}.arrows",
                rows.schema,
            )
            messages.insert(0, rows.schema.serialize())
        with self._streams[part][0].open("ab") as file:
            file.write(b"".join(messages))

    def read(self, part: str) -> pa.Table | None:
        """Return all rows of `part` in the order of their writing, or None if there are none."""
        buffer = _RowBuffer()
        for path in sorted((self.directory / part).glob("*.arrows")):
            # A kill may have truncated the last message.
            with path.open("rb") as file, suppress(OSError, pa.ArrowInvalid):
                for batch in pa.ipc.open_stream(file):
                    buffer.append(pa.table(batch))
        return pa.concat_tables(buffer.tables) if buffer.tables else None


class _RowBuffer:
    """A list of tables, in which consecutive small ones are merged."""

    def __init__(self) -> None:
        self.tables: list[pa.Table] = []
        self._merged_count = self._pending_row_count = 0

    def append(self, rows: pa.Table) -> None:
        self.tables.append(rows)
        self._pending_row_count += len(rows)
        if self._pending_row_count >= MERGED_ROW_COUNT:
            pending = slice(self._merged_count, None)
            # Arrow's default allocator takes a third more memory for buffers of this size.
            merged = pa.concat_tables(self.tables[pending]).combine_chunks(pa.system_memory_pool())
            self.tables[pending] = [merged]
            self._merged_count, self._pending_row_count = len(self.tables), 0


def collect_rows(
    compute_batch: Callable[[np.ndarray], Columns],
    seeds: torch.Tensor,
    batch_size: int,
    journal: Journal | None,
    part: str,
    thread_count: int = 1,
) -> Columns:
    """Return a row for each of `seeds`, and compute only those that `journal` lacks.

    The batches are a fixed partition of the rows, and each seeds the global generators with the seed of its
    first row. A row therefore does not depend on which other batches are computed, or by which process. Under
    torchrun, every process must call this, and gets all rows.

    Args:
        compute_batch: Maps the indices of a batch's rows to their columns.
        seeds: (rows,) on the device whose generator is to be restored afterwards.
        batch_size: The maximum number of rows per batch.
        journal: Where rows are stored, or None.
        part: The name of the rows in `journal`, which also labels the progress bar.
        thread_count: The number of batches that are computed at once. They then share the global generators.
    """
    stored = journal.read(part) if journal is not None and not distributed.get_rank() else None
    stored, batch_size = distributed.all_gather((stored, batch_size))[0]
    is_missing, row_seeds = np.ones(len(seeds), bool), seeds.cpu().numpy()
    if stored is not None:
        is_missing[to_array(stored[INDEX_COLUMN])] = False
    batch_indices, buffer = np.unique(is_missing.nonzero()[0] // batch_size), _RowBuffer()

    def compute_rows(position: int) -> pa.Table:
        start = batch_indices[position] * batch_size
        indices = start + is_missing[start : start + batch_size].nonzero()[0]
        reseed_global_generators(int(row_seeds[indices[0]]) % 2**63)
        return pa.table(compute_batch(indices) | {INDEX_COLUMN: indices})

    positions = distributed.get_shard(len(batch_indices))
    with seed_global_generators(0, seeds.device):
        batches = (
            map(compute_rows, positions)
            if thread_count == 1
            else _map_in_threads(compute_rows, positions, thread_count)
        )
        for rows in track_progress(batches, part, len(positions)):
            if journal is not None:
                journal.append(part, rows)
            buffer.append(rows)
    tables = [table for shard in distributed.all_gather(buffer.tables) for table in shard]
    table = pa.concat_tables(tables if stored is None else [stored, *tables], promote_options="default")
    if (np.diff(indices := to_array(table[INDEX_COLUMN])) <= 0).any():
        table = table.take(np.unique(indices, return_index=True)[1])
    return get_columns(table.drop_columns(INDEX_COLUMN))


def _map_in_threads(
    function: Callable[[int], pa.Table], items: Sequence[int], thread_count: int
) -> Iterator[pa.Table]:
    """Yield the results as they finish. An error starts no further call, and is raised once all end."""
    errors: list[Exception] = []

    def call_unless_failed(item: int) -> pa.Table | None:
        try:
            return None if errors else function(item)
        except Exception as error:
            errors.append(error)
            return None

    # Unlike an executor's, these threads are daemons, so an interrupt does not wait for their requests.
    with ThreadPool(max(1, min(thread_count, len(items)))) as pool:
        yield from (rows for rows in pool.imap_unordered(call_unless_failed, items) if rows is not None)
    if errors:
        raise errors[0]
