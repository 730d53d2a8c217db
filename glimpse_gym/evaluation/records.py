"""Episode records: tables with a row per episode, and the tallies that are computed from them.

A column of floats, or of lists of floats, is a metric unless `DESCRIPTIVE_COLUMNS` names it. Columns of any
other type, such as text, are carried along.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from glimpse_gym.errors import GlimpseError, require_choice
from glimpse_gym.evaluation.columns import COUNT_SUFFIX, SUM_SUFFIX, get_columns, to_array
from glimpse_gym.evaluation.statistics import FORMULAS, Tally, estimate, sum_rows
from glimpse_gym.files import atomic

if TYPE_CHECKING:
    import pandas as pd

DESCRIPTIVE_COLUMNS = (
    *("policy", "seed", "scene", "repeat", "group", "image", "task", "category", "subject", "correct"),
    *("true_answer", "answer", "perceiver_answer"),
    *("reset_centre", "fixations", "boxes", "scene_size", "durations", "recorded_actions", "transcript"),
)
"""The columns that are not metrics, in their order. None is named like an argument that can be swept."""
COUNT_METRICS = ("length", "pixel_share", "tokens", "output_tokens", "invalid_calls")
"""These are not fractions of successes, even where all their values are 0 or 1."""
MAX_UNIT_COUNT = 20_000
METADATA_KEY = b"glimpse_gym"
CHUNK_ROW_COUNT = 2**15
"""Rows are converted, written and read this many at a time, which limits the peak memory."""


@dataclass(frozen=True, eq=False)
class Recording:
    """The scored episodes of one model, of the observers, or of a perceiver's references.

    Attributes:
        tables: The rows for each outcome, sorted by scene and repeat.
        view: `foveated` or `full`.
        agent_keys: The observation keys that the agent read.
        guided: Whether the agent read a non-empty guidance map.
        perceiver_guided: Whether the perceiver read one.
        perceiver_columns: The columns that came from the perceiver.
    """

    tables: dict[str, pa.Table]
    view: str = "foveated"
    agent_keys: Sequence[str] = ()
    guided: bool = False
    perceiver_guided: bool = False
    perceiver_columns: Sequence[str] = ()

    def save(self, path: Path) -> None:
        """Write one Parquet file, atomically."""
        metadata = {field.name: getattr(self, field.name) for field in fields(self)}
        metadata["tables"] = {
            outcome: (len(table), table.column_names) for outcome, table in self.tables.items()
        }
        write_table(path, concatenate_tables(list(self.tables.values())), metadata)

    @classmethod
    def load(cls, path: Path) -> Self:
        table, metadata = read_table(path), read_metadata(path)
        start = 0
        for outcome, (row_count, names) in metadata["tables"].items():
            metadata["tables"][outcome] = table.slice(start, row_count).select(names)
            start += row_count
        return cls(**metadata)


def write_table(path: Path, table: pa.Table, metadata: Any) -> None:
    """Write `table` as Parquet, atomically, with the JSON value `metadata`."""
    table = table.replace_schema_metadata({METADATA_KEY: json.dumps(metadata)})
    with atomic(path) as temporary_path, temporary_path.open("wb") as file:
        pq.write_table(table, file, CHUNK_ROW_COUNT, compression="zstd", use_compliant_nested_type=False)


def read_metadata(path: Path) -> Any:
    """Return the `metadata` that `write_table` stored in `path`, or None if it did not write that file."""
    try:
        with path.open("rb") as file:
            return json.loads((pq.read_schema(file).metadata or {}).get(METADATA_KEY, "null"))
    except OSError, pa.ArrowException:
        return None


def read_table(path: Path) -> pa.Table:
    try:
        with path.open("rb") as file:
            parquet = pq.ParquetFile(file)
            row_groups = [parquet.read_row_group(index) for index in range(parquet.num_row_groups)]
    except (OSError, pa.ArrowException) as error:
        raise GlimpseError(f"Cannot read the episode records in {path}: {error}") from None
    return pa.concat_tables(row_groups).replace_schema_metadata()


def build_table(columns: Mapping[str, Any]) -> pa.Table:
    """Return a table of `columns`, with the descriptive ones first."""
    return pa.table({name: columns[name] for name in (*DESCRIPTIVE_COLUMNS, *columns) if name in columns})


def concatenate_tables(tables: Sequence[pa.Table]) -> pa.Table:
    """Concatenate `tables` without a copy. A column is null in the rows of a table that lacks it."""
    return pa.concat_tables(tables, promote_options="permissive")


def label_recordings(policies: Mapping[str, Sequence[Recording]], outcome: str, seed: int) -> pa.Table:
    """Return the rows of all `policies` for `outcome`, with the columns `policy` and `seed`.

    A policy has one recording per training seed, and those seeds count up from `seed`.
    """
    tables = []
    for name, recordings in policies.items():
        for index, table in enumerate(recording.tables[outcome] for recording in recordings):
            labels = {"policy": pa.repeat(name, len(table)), "seed": pa.repeat(seed + index, len(table))}
            tables.append(pa.table(labels | get_columns(table)))
    return build_table(get_columns(concatenate_tables(tables)))


def select_rows(table: pa.Table, name: str, value: pa.Scalar | str) -> pa.Table:
    """Return the consecutive rows whose column `name` has `value`, without the metrics that they lack."""
    indices = np.flatnonzero(to_array(pc.is_in(table[name], pa.repeat(value, 1))))
    rows = table.slice(indices.min(initial=len(table)), len(indices))  # unlike a filter, it makes no copy
    return rows.select(
        [
            key
            for key, column in get_columns(rows).items()
            if key in (name, *DESCRIPTIVE_COLUMNS) or column.null_count < len(column)
        ]
    )


def to_frame(table: pa.Table | None) -> pd.DataFrame | None:
    """Convert `table` to pandas. Lists stay in Arrow's memory, since an array per cell would double it."""
    import pandas as pd

    if table is None:
        return None
    return table.to_pandas(
        types_mapper=lambda dtype: pd.ArrowDtype(dtype) if pa.types.is_list(dtype) else None
    )


def list_metrics(columns: Mapping[str, Any]) -> list[str]:
    pooled_names = {name + suffix for name in columns for suffix in (SUM_SUFFIX, COUNT_SUFFIX)}
    return [
        name
        for name, column in columns.items()
        if name not in (*DESCRIPTIVE_COLUMNS, *pooled_names) and _has_floats(column.type)
    ]


def compute_tallies(table: pa.Table) -> dict[str, Tally]:
    """Return the tally of each metric in one model's rows."""
    columns = get_columns(table)
    units, scene_count = _assign_units(to_array(columns["group"])), len(pc.unique(columns["scene"]))
    tallies = {}
    for name in list_metrics(columns):
        totals, is_binary = np.zeros(()), name not in COUNT_METRICS
        for start in range(0, len(table), CHUNK_ROW_COUNT):
            terms = _read_terms(get_columns(table.slice(start, CHUNK_ROW_COUNT)), name)
            totals = totals + sum_rows(terms, units[start : start + CHUNK_ROW_COUNT], units.max() + 1)
            is_binary = is_binary and terms.shape[-1] == 1 and bool(((terms == 0) | (terms == 1)).all())
        tallies[name] = Tally(
            totals[:, 0], totals[:, 1], binary=is_binary, formula=FORMULAS.get(name), scene_count=scene_count
        )
    return tallies


def _read_terms(columns: Mapping[str, Any], name: str) -> np.ndarray:
    """Return (rows, 2, [glimpses,] classes): what each row adds to the sum and the count of a metric."""
    if name + SUM_SUFFIX not in columns:
        values = to_array(columns[name])
        return np.stack([values, np.ones_like(values)], 1)[..., None]
    terms = np.stack([to_array(columns[name + suffix]) for suffix in (SUM_SUFFIX, COUNT_SUFFIX)], 1)
    return terms[..., None] if columns[name + SUM_SUFFIX].type == columns[name].type else terms


def estimate_metric(
    rows: pd.DataFrame, metric: str, baseline: pd.DataFrame | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Estimate a metric on any subset of one policy's episodes, as the tables do on all of them.

    Args:
        rows: Rows of `episodes` that belong to one policy.
        metric: The name of a metric's column.
        baseline: Another policy's rows for the same scenes. The estimate is then the paired difference.

    Returns:
        The mean, with shape () or (glimpses,), and the bounds of its 95% interval, with shape (..., 2).

    Raises:
        GlimpseError: If the rows are not one policy's, lack the metric, or differ in their scenes.
    """
    if baseline is not None and set(baseline["scene"]) != set(rows["scene"]):
        raise GlimpseError("rows and baseline must have the same scenes, since the difference is paired.")
    return estimate(_tally_seeds(rows, metric), () if baseline is None else _tally_seeds(baseline, metric))


def _tally_seeds(rows: pd.DataFrame, metric: str) -> list[Tally]:
    """Return the tally of `metric` for each training seed in one policy's `rows`."""
    require_choice("metric", metric, list(rows.columns))
    if rows["policy"].nunique() != 1 or rows.duplicated(["seed", "scene", "repeat"]).any():
        raise GlimpseError(
            "rows must be a non-empty selection of one policy's episodes, for one swept value."
        )
    names = [
        name
        for name in ("scene", "group", metric, metric + SUM_SUFFIX, metric + COUNT_SUFFIX)
        if name in rows
    ]
    tallies = []
    for _, seed_rows in rows.groupby("seed")[names]:
        table = pa.Table.from_pandas(seed_rows, preserve_index=False)
        if pa.types.is_list(table[metric].type) and table[metric].null_count:
            raise GlimpseError(f"The policy {rows['policy'].iloc[0]} has no metric {metric!r}.")
        # The pooled columns are null if only another policy in the frame has them.
        tally = compute_tallies(
            table.select([name for name in names if name == metric or not table[name].null_count])
        )
        require_choice("metric", metric, tally)
        tallies.append(tally[metric])
    return tallies


def _assign_units(groups: np.ndarray) -> np.ndarray:
    """Return the index of each row's unit of resampling, which is its group.

    Beyond `MAX_UNIT_COUNT` groups, a unit is a random set of them. The units are still independent,
    and the bootstrap's memory is bounded.
    """
    indices = np.unique(groups, return_inverse=True)[1]
    if (group_count := indices.max() + 1) <= MAX_UNIT_COUNT:
        return indices
    return np.random.default_rng(0).permutation(group_count)[indices] % MAX_UNIT_COUNT


def _has_floats(dtype: pa.DataType) -> bool:
    return _has_floats(dtype.value_type) if pa.types.is_list(dtype) else pa.types.is_floating(dtype)
