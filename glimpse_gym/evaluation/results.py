"""The results of an evaluation or a comparison, and their storage as `results.json` and Parquet files."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from glimpse_gym.data import OUTCOMES, compute_digest
from glimpse_gym.evaluation import exports, records
from glimpse_gym.evaluation.records import Recording
from glimpse_gym.evaluation.statistics import Tally, estimate
from glimpse_gym.evaluation.tables import ResultTable, build_all_tables
from glimpse_gym.files import read_record, write_json, write_text
from glimpse_gym.migrations import migrate_results

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 2
BASELINES = ("random", "coverage", "center", "uncertainty", "overview")
"""Paired differences are computed from these. The last is a control of a chat agent."""

TABLE_NAMES = ("episodes", "observers", "references")
"""The tables of episode records. Those of one outcome have its name as a suffix, as in `episodes-correct`."""

Runs = Sequence[Mapping[str, Tally]]  # one policy's tallies, for each training seed


@dataclass(frozen=True)
class Provenance:
    """How a policy or a perceiver was trained. A field is None if its value is unknown.

    Attributes:
        seeds: The number of training runs that its metrics are averaged over, or 0 if it is not trained.
        run: The directory of its first training run, unless that was temporary.
        runs: The directories of all its training runs.
        trained_on: The environment and the data set that it was trained on.
        guidance: Whether it read the guidance map.
        overlap: The number of evaluated scenes whose image was in its training data.
        builtin: The name of the built-in policy that it is, whatever name it is shown under.
        privileged: Whether it read the scenes' annotations.
        extra_inputs: What it uses besides its glimpses, as noun phrases.
        model: The name of the language model that answers, if it is a chat agent or one of its controls.
    """

    seeds: int | None
    run: str | None = None
    runs: list[str] = field(default_factory=list)
    trained_on: dict[str, Any] | None = None
    guidance: bool | None = None
    overlap: int | None = None
    builtin: str | None = None
    privileged: bool = False
    extra_inputs: list[str] = field(default_factory=list)
    model: str | None = None


@dataclass(frozen=True, eq=False)
class Result(Mapping[str, Any]):
    """Maps each metric's name to its mean: a number, a list with one per glimpse, or None if undefined."""

    metrics: dict[str, Any]
    intervals: dict[str, Any]
    """The 95% confidence intervals: the same structure as `metrics`, with [low, high] for each number."""
    settings: dict[str, Any]
    _name: str = field(default="", repr=False)
    _table: pa.Table | None = field(default=None, repr=False)
    """Episode records, which may also have the rows of policies other than `_name`."""

    @cached_property
    def episodes(self) -> pd.DataFrame | None:
        """A pandas frame with a row per episode, or None for results that were stored without them."""
        if self._table is None:
            return None
        return records.to_frame(records.select_rows(self._table, "policy", self._name))

    @classmethod
    def from_recordings(cls, name: str, recordings: Sequence[Recording], settings: dict[str, Any]) -> Result:
        """Estimate the metrics of one policy from its `recordings`, one per training seed."""
        outcome = settings.get("outcome", "any")
        table = records.label_recordings({name: recordings}, outcome, settings["seed"])
        return replace(cls.of(_tally_recordings(recordings, outcome), settings), _name=name, _table=table)

    @classmethod
    def of(cls, runs: Runs, settings: dict[str, Any], baseline: Runs = ()) -> Result:
        """Estimate the metrics of `runs`, one per training seed, or their differences from `baseline`."""
        estimates = {
            name: estimate([run[name] for run in runs], [run[name] for run in baseline])
            for name in runs[0]
            if all(name in run for run in baseline)
        }
        return cls(
            metrics={name: _to_json_value(mean) for name, (mean, _) in estimates.items()},
            intervals={name: _to_json_value(bounds) for name, (_, bounds) in estimates.items()},
            settings=settings,
        )

    def __getitem__(self, metric: str) -> Any:
        return self.metrics[metric]

    def __iter__(self) -> Iterator[str]:
        return iter(self.metrics)

    def __len__(self) -> int:
        return len(self.metrics)


@dataclass(eq=False, repr=False)
class Comparison(exports.ExportMixin, Mapping[str, Result]):
    """Maps each policy's name to its `Result`. `print` and notebooks display it as a summary table.

    `record` is the content of `results.json`.
    """

    record: dict[str, Any]
    _tables: dict[str, pa.Table] = field(default_factory=dict)

    @classmethod
    def from_recordings(
        cls,
        settings: dict[str, Any],
        policies: Mapping[str, Sequence[Recording]],
        provenance: Mapping[str, Provenance] | None = None,
        observers: Sequence[Recording] = (),
        references: Sequence[Recording] = (),
    ) -> Comparison:
        """Compute the results for the outcome in `settings`. Each list has a recording per training seed."""
        outcome = settings.get("outcome", "any")
        comparison = cls.of(
            settings,
            {name: _tally_recordings(recordings, outcome) for name, recordings in policies.items()},
            views={name: recordings[0].view for name, recordings in policies.items()},
            human=_tally_recordings(observers, outcome) or None,
            provenance=provenance,
            references=_tally_recordings(references, outcome),
        )
        sources = policies, {"observers": observers}, {"references": references}
        tables = {
            name: records.label_recordings(source, outcome, settings["seed"])
            for name, source in zip(TABLE_NAMES, sources, strict=True)
            if any(source.values())
        }
        return cls(comparison.record, tables)

    @classmethod
    def from_sweep(
        cls,
        key: str,
        values: Sequence[Any],
        comparisons: Sequence[Comparison],
        evaluators: Sequence[int],
        reason: str | None,
    ) -> Comparison:
        """Combine one comparison for each of the JSON `values` of the environment argument `key`.

        Values with the same entry in `evaluators` were scored by the same perceiver. `reason` says why one
        could not score them all. The result's own metrics are those of the last value.
        """
        parts: dict[str, list[pa.Table]] = {}
        for label, comparison in zip(_to_sweep_labels(values), comparisons, strict=True):
            for name, table in comparison._tables.items():
                parts.setdefault(name, []).append(table.add_column(0, key, pa.repeat(label, len(table))))
        sweep = {
            "key": key,
            "values": list(values),
            "records": [comparison.record for comparison in comparisons],
            "evaluators": list(evaluators),
            "reason": reason,
        }
        tables = {name: records.concatenate_tables(tables) for name, tables in parts.items()}
        return cls(comparisons[-1].record | {"sweep": sweep}, tables)

    def with_outcomes(self, outcomes: Mapping[str, Comparison]) -> Comparison:
        """Return this comparison with the same one against the observers of each outcome."""
        tables = {
            f"{name}-{outcome}": table
            for outcome, comparison in outcomes.items()
            for name, table in comparison._tables.items()
        }
        outcome_records = {outcome: comparison.record for outcome, comparison in outcomes.items()}
        return Comparison(self.record | {"outcomes": outcome_records}, self._tables | tables)

    @classmethod
    def of(
        cls,
        settings: dict[str, Any],
        policies: Mapping[str, Runs],
        views: dict[str, str],
        human: Mapping[str, Tally] | Runs | None = None,
        provenance: Mapping[str, Provenance] | None = None,
        references: Runs = (),
    ) -> Comparison:
        provenance = provenance or {name: Provenance(len(runs)) for name, runs in policies.items()}
        results = {name: Result.of(runs, settings) for name, runs in policies.items()}
        record: dict[str, Any] = {
            "format": FORMAT,
            "settings": settings,
            "policies": {name: result.metrics for name, result in results.items()},
            "intervals": {name: result.intervals for name, result in results.items()},
            "views": views,
            "provenance": {name: asdict(origin) for name, origin in provenance.items()},
            "differences": {
                baseline: {
                    name: _compute_differences(runs, policies[baseline])
                    for name, runs in policies.items()
                    if name != baseline
                }
                for builtin in BASELINES
                for baseline in policies
                if builtin == (provenance[baseline].builtin or baseline)
            },
        }
        if human is not None:
            result = Result.of([human] if isinstance(human, Mapping) else human, settings)
            record |= {"human": result.metrics, "human_intervals": result.intervals}
        if any(references):
            result = Result.of(references, settings)
            record |= {"references": result.metrics, "reference_intervals": result.intervals}
        return cls(record)

    @classmethod
    def load(cls, path: str | Path) -> Comparison:
        """Load a `results.json` file, or the one in the directory `path`, and the episodes beside it."""
        file = Path(path, "results.json") if Path(path).is_dir() else Path(path)
        record = read_record(file, FORMAT)
        digest = _hash_record(record)
        tables = {
            table_path.stem: records.read_table(table_path)
            for table_path in _list_table_paths(file.parent)
            if records.read_metadata(table_path) == digest
        }
        return cls(migrate_results(record), tables)

    def save(self, folder: str | Path) -> None:
        """Write `results.json`, its exports `.csv`, `.md` and `.tex`, and the episodes to `folder`."""
        # The hash keeps a table from being loaded with other results, as after an interrupted save.
        digest = _hash_record(self.record)
        for path in _list_table_paths(Path(folder)):
            if path.stem in self._tables:
                records.write_table(path, self._tables[path.stem], digest)
            elif records.read_metadata(path) is not None:
                path.unlink()
        write_json(Path(folder, "results.json"), self.record)
        for suffix, text in {"csv": self.to_csv(), "md": self.to_markdown(), "tex": self.to_latex()}.items():
            write_text(Path(folder, f"results.{suffix}"), text)

    @property
    def settings(self) -> dict[str, Any]:
        return self.record["settings"]

    @property
    def outcomes(self) -> dict[str, Comparison]:
        """The same comparison against the `correct` and the `incorrect` observers, if the data has them."""
        if self.sweep:
            return next(reversed(self.sweep.values())).outcomes
        return {
            outcome: Comparison(
                record,
                {
                    name: self._tables[key]
                    for name in TABLE_NAMES
                    if (key := f"{name}-{outcome}") in self._tables
                },
            )
            for outcome, record in self.record.get("outcomes", {}).items()
        }

    @cached_property
    def sweep(self) -> dict[Any, Comparison]:
        """The comparison for each value of the swept argument. A list is a tuple here, and a dict is JSON."""
        if (sweep := self.record.get("sweep")) is None:
            return {}
        comparisons = {}
        labels = _to_sweep_labels(sweep["values"])
        for value, label, record in zip(sweep["values"], labels, sweep["records"], strict=True):
            tables = {
                name: records.select_rows(table, sweep["key"], label) for name, table in self._tables.items()
            }
            key = (
                tuple(value)
                if isinstance(value, list)
                else json.dumps(value)
                if isinstance(value, dict)
                else value
            )
            comparisons[key] = Comparison(
                record, {name: table for name, table in tables.items() if len(table)}
            )
        return comparisons

    @cached_property
    def episodes(self) -> pd.DataFrame | None:
        """A pandas frame with a row per episode of each policy, or None if the results have no records."""
        return records.to_frame(self._tables.get("episodes"))

    @cached_property
    def observer_episodes(self) -> pd.DataFrame | None:
        """A frame like `episodes` with a row per replayed observer, if there are observers."""
        return records.to_frame(self._tables.get("observers"))

    @cached_property
    def reference_episodes(self) -> pd.DataFrame | None:
        """A frame with each scene's `blind` and `whole` accuracy, if the perceiver has references."""
        return records.to_frame(self._tables.get("references"))

    @property
    def provenance(self) -> dict[str, dict[str, Any]]:
        """The `seeds`, `run`, `trained_on` and `guidance` of each policy and of the `perceiver`."""
        return self.record["provenance"]

    def tables(self) -> list[ResultTable]:
        """Return every table of the report."""
        return build_all_tables(self.record)

    def to_frame(self) -> pd.DataFrame:
        """Return a pandas frame with one row per value.

        The columns are `policy`, `view`, `metric`, `glimpse`, `value`, `low`, `high`, `dataset`, `split`,
        `observers`, `guidance` and `outcome`.
        """
        return exports.to_frame(self.record)

    def to_csv(self) -> str:
        return exports.to_csv(self.to_frame())

    def __getitem__(self, policy: str) -> Result:
        if self.sweep:
            return next(reversed(self.sweep.values()))[policy]
        return Result(
            metrics=self.record["policies"][policy],
            intervals=self.record["intervals"][policy],
            settings=self.settings | {"view": self.record["views"][policy]},
            _name=policy,
            _table=self._tables.get("episodes"),
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self.record["policies"])

    def __len__(self) -> int:
        return len(self.record["policies"])


def _tally_recordings(recordings: Sequence[Recording], outcome: str) -> Runs:
    return [records.compute_tallies(recording.tables[outcome]) for recording in recordings]


def _hash_record(record: dict[str, Any]) -> str:
    return compute_digest(json.dumps(record))


def _list_table_paths(directory: Path) -> list[Path]:
    suffixes = ["" if outcome == "any" else f"-{outcome}" for outcome in OUTCOMES]
    return [directory / f"{name}{suffix}.parquet" for suffix in suffixes for name in TABLE_NAMES]


def _to_sweep_labels(values: Sequence[Any]) -> pa.Array:
    """Return a sweep's column entry for each value: itself if all have one scalar type, or else text."""
    types = {type(value) for value in values} - {type(None)}
    if types in ({int}, {float}, {int, float}, {bool}, {str}):
        return pa.array(values)
    return pa.array([value if isinstance(value, str) else json.dumps(value) for value in values])


def _compute_differences(runs: Runs, baseline: Runs) -> dict[str, dict[str, Any]]:
    result = Result.of(runs, {}, baseline)
    return {metric: {"mean": result[metric], "interval": result.intervals[metric]} for metric in result}


def _to_json_value(values: np.ndarray) -> Any:
    """Convert `values` to a float or nested lists, with None for NaN and infinity."""
    return np.where(np.isfinite(values), np.asarray(values).astype(object), None).tolist()  # type: ignore[call-overload]
