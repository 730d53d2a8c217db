"""Means and 95% confidence intervals, from a bootstrap over scenes or groups of scenes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

RESAMPLE_COUNT = 1000


def _compute_squared_mmd(human: np.ndarray, predicted: np.ndarray, cross: np.ndarray) -> np.ndarray:
    """Combine the mean ScanMatch among the observers, among the predictions, and between the two."""
    return human + predicted - 2 * cross


def _compute_std_ratio(
    mean: np.ndarray, mean_square: np.ndarray, human_mean: np.ndarray, human_mean_square: np.ndarray
) -> np.ndarray:
    return np.sqrt((mean_square - mean**2).clip(0) / (human_mean_square - human_mean**2))


FORMULAS: dict[str, Callable[..., np.ndarray]] = {
    "scanmatch_mmd": _compute_squared_mmd,
    "length_spread": _compute_std_ratio,
    "duration_spread": _compute_std_ratio,
}
"""The metrics that are a function of several pooled means."""


def reduce_ratios(sums: np.ndarray, counts: np.ndarray, formula: Callable | None = None) -> np.ndarray:
    """Reduce the ratios along the last axis by `formula`, or by the mean over those with a count."""
    with np.errstate(invalid="ignore", divide="ignore"):
        if formula is not None:
            metric = formula(*np.moveaxis(sums / counts, -1, 0))
            return np.where(np.isfinite(metric), metric, np.nan)
        return (sums / np.where(counts > 0, counts, np.inf)).sum(-1) / (counts > 0).sum(-1)


@dataclass(frozen=True, eq=False)
class Tally:
    """The sums and counts of one metric, with a row per scene or per set of scenes.

    The metric is the total of `sums` divided by the total of `counts`, averaged over the classes. An ordinary
    mean has one class and counts episodes; a scanpath metric counts pairs.

    Attributes:
        sums: (rows, classes), or (rows, glimpses, classes) for a curve.
        counts: The same shape as `sums`.
        groups: (rows,) ids. Rows with the same id are not independent, and are resampled together.
        binary: Whether every episode scored 0 or 1.
        formula: If set, the metric is this function of the per-class ratios instead of their mean.
        scene_count: The number of scenes, if the rows are sets of scenes.
    """

    sums: np.ndarray
    counts: np.ndarray
    groups: np.ndarray | None = None
    binary: bool = False
    formula: Callable[..., np.ndarray] | None = None
    scene_count: int | None = None

    @cached_property
    def mean(self) -> np.ndarray:
        return np.asarray(reduce_ratios(self.sums.sum(0), self.counts.sum(0), self.formula))

    @cached_property
    def resampled(self) -> np.ndarray:
        """The metric on each resample. All tallies of a split use the same resamples, which pairs them."""
        totals = self._unit_totals
        # Chunking limits the memory of the conversion to float64.
        chunks = np.split(_draw_resamples(len(totals)), 20)
        weighted = np.concatenate([np.tensordot(chunk.astype(np.float64), totals, 1) for chunk in chunks])
        return reduce_ratios(weighted[:, 0], weighted[:, 1], self.formula)

    @cached_property
    def unit_count(self) -> int:
        """The number of independent scenes or groups that contribute to the metric."""
        counts = self._unit_totals[:, 1]
        return int(counts.reshape(len(counts), -1).any(1).sum())

    @property
    def _unit_totals(self) -> np.ndarray:
        """(units, 2, ...) the sums and the counts of each independent unit."""
        totals = np.stack([self.sums, self.counts], 1)
        if self.groups is None:
            return totals
        units, indices = np.unique(self.groups, return_inverse=True)
        return sum_rows(totals, indices, len(units))


def sum_rows(values: np.ndarray, indices: np.ndarray, row_count: int) -> np.ndarray:
    """Return (row_count, ...) the sum of the rows of `values` that have each index."""
    columns = values.reshape(len(values), math.prod(values.shape[1:])).T
    sums = np.stack([np.bincount(indices, column, row_count) for column in columns], 1)
    return sums.reshape(row_count, *values.shape[1:])


class Tallies(dict[str, Tally]):
    """Maps the name of each metric of one split to its `Tally`."""

    def __init__(self, row_count: int) -> None:
        self.row_count = row_count

    def add_values(self, name: str, rows: int | slice, values: np.ndarray) -> None:
        """Add the `values` that are not NaN to one row of `name`, or a column of them to each of `rows`."""
        if name not in self:
            self[name] = Tally(np.zeros((self.row_count, 1)), np.zeros((self.row_count, 1), np.int64))
        is_defined, axis = ~np.isnan(values), 0 if isinstance(rows, slice) else None
        self[name].sums[rows, 0] += values.sum(axis, where=is_defined)
        self[name].counts[rows, 0] += is_defined.sum(axis)

    def add_derived(self, name: str, *terms: Tally) -> None:
        """Add the metric `name` of `FORMULAS`, whose arguments are the means of `terms`."""
        self[name] = Tally(
            sums=np.hstack([term.sums for term in terms]),
            counts=np.hstack([term.counts for term in terms]),
            formula=FORMULAS[name],
        )

    def with_groups(self, groups: np.ndarray | None) -> dict[str, Tally]:
        return {name: replace(tally, groups=groups) for name, tally in self.items()}

    def means(self) -> dict[str, float]:
        """Return each metric's mean, which is NaN if it has no values."""
        return {name: float(tally.mean) for name, tally in self.items()}

    def count_values(self, name: str) -> int:
        return int(self[name].counts.sum())


def estimate(runs: Sequence[Tally], baseline: Sequence[Tally] = ()) -> tuple[np.ndarray, np.ndarray]:
    """Estimate a metric, or its paired difference from `baseline`, with a 95% confidence interval.

    `runs` and `baseline` hold one tally per training seed. With several seeds, the Student's t interval
    across them is added to the bootstrap interval in quadrature.

    Returns:
        The mean, and the lower and upper bounds with shape (..., 2).
    """
    from scipy.special import ndtri, stdtrit

    means, resampled = np.stack([run.mean for run in runs]), np.stack([run.resampled for run in runs])
    if baseline:
        baseline_means = np.stack([run.mean for run in baseline])
        means = means - (baseline_means if len(runs) in (1, len(baseline)) else baseline_means.mean(0))
        resampled = resampled - np.mean([run.resampled for run in baseline], 0)
    mean, samples = means.mean(0), resampled.mean(0)
    samples = np.where(np.isnan(samples), mean, samples)
    if (unit_count := runs[0].unit_count) < 2:  # the variance is undefined
        return mean, np.full((*mean.shape, 2), np.nan)
    # With few scenes the bootstrap interval is too narrow by this factor (Hesterberg, 2015).
    widening = stdtrit(unit_count - 1, 0.975) / ndtri(0.975) * np.sqrt(unit_count / (unit_count - 1))
    low, high = mean + widening * (np.quantile(samples, [0.025, 0.975], axis=0) - mean)
    if all(run.binary for run in (*runs, *baseline)):
        if baseline:
            margin = _compute_discordance_margin([*runs, *baseline])
            # A missed discordance would replace a difference near `mean` by -1 or by 1.
            low = (mean - np.hypot(mean - low, margin * (1 + mean))).clip(-1)
            high = (mean + np.hypot(high - mean, margin * (1 - mean))).clip(max=1)
        else:
            variance = widening**2 * samples.var(0)
            low, high = _compute_clopper_pearson(mean, variance, unit_count, runs[0].counts.sum(0)[..., 0])
    seed_margin = (
        stdtrit(len(means) - 1, 0.975) * means.std(0, ddof=1) / np.sqrt(len(means)) if len(means) > 1 else 0
    )
    bounds = [mean - np.hypot(mean - low, seed_margin), mean + np.hypot(high - mean, seed_margin)]
    return mean, np.stack(bounds, -1)


def _compute_discordance_margin(tallies: Sequence[Tally]) -> float:
    """Return the largest rate of discordant outcomes that 5% of samples of this size would not show.

    The bootstrap cannot resample a discordance that did not occur, so it is too narrow when there are few.
    The margin is the same for every entry of a curve, so identical outcomes get its narrowest interval.
    """
    trial_variance = sum(np.sum(tally.mean * (1 - tally.mean)) for tally in tallies)
    variance = sum(np.nan_to_num(tally.resampled - tally.mean).var(0).sum() for tally in tallies)
    # The effective number of trials falls to that of the groups if their scenes have the same outcome.
    scene_count = tallies[0].scene_count or len(tallies[0].sums)
    trials = trial_variance / variance if variance > 1e-20 else scene_count
    return 1 - 0.05 ** (1 / np.clip(trials, tallies[0].unit_count, scene_count))


def _compute_clopper_pearson(
    proportion: np.ndarray, variance: np.ndarray, unit_count: int, episode_count: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return the Clopper-Pearson interval for the number of independent trials that would give `variance`.

    The bootstrap interval of seven successes in seven trials would have zero width.
    """
    from scipy.special import betaincinv

    trials = np.where(
        variance < 1e-20,
        unit_count,
        np.minimum(proportion * (1 - proportion) / variance.clip(1e-20), episode_count),
    )
    successes, failures = proportion * trials, (1 - proportion) * trials
    return (
        np.where(successes > 0, betaincinv(successes.clip(1e-9), failures + 1, 0.025), 0),
        np.where(failures > 0, betaincinv(successes + 1, failures.clip(1e-9), 0.975), 1),
    )


@lru_cache(maxsize=3)
def _draw_resamples(unit_count: int) -> np.ndarray:
    """Return how often each unit occurs in each bootstrap resample, with shape (resamples, units)."""
    generator = np.random.default_rng(0)
    resamples = (generator.integers(unit_count, size=unit_count) for _ in range(RESAMPLE_COUNT))
    return np.stack([np.bincount(indices, minlength=unit_count).astype(np.uint8) for indices in resamples])
