"""A 95% confidence interval covers the true value about 95% of the time."""

import numpy as np
import pytest
from evaluation_support import FREE_VIEW_ID, IMAGE_ID, VQA_ID
from scipy import stats

from glimpse_gym import Dataset, evaluate
from glimpse_gym.data.gaze import GazeSet, Item
from glimpse_gym.envs.world import make_world
from glimpse_gym.evaluation.statistics import Tally, estimate

SIMULATION_COUNT = 400


@pytest.mark.parametrize(
    ("sample", "true_mean", "group_count", "binary", "max_coverage"),
    [
        (lambda rng: rng.normal(size=(10, 1)) + 0.5 * rng.normal(size=(10, 12)), 0, 10, False, 0.98),
        (lambda rng: rng.normal(size=(4, 1)) + rng.normal(size=(4, 30)), 0, 4, False, 0.98),
        (lambda rng: rng.random((10, 12)) < rng.beta(2, 1, (10, 1)), 2 / 3, 10, True, 0.99),
        (lambda rng: rng.random(7) < 0.9, 0.9, None, True, 1),
        (lambda rng: rng.random(300) < 0.99, 0.99, None, True, 1),
    ],
)
def test_coverage_by_simulation(sample, true_mean, group_count, binary, max_coverage):
    groups = None if group_count is None else np.arange(120) // (120 // group_count)
    rng, covered_count = np.random.default_rng(0), 0
    for _ in range(SIMULATION_COUNT):
        values = sample(rng).reshape(-1, 1).astype(float)
        low, high = estimate([Tally(values, np.ones_like(values), groups, binary)])[1]
        covered_count += low <= true_mean <= high
    assert 0.92 <= covered_count / SIMULATION_COUNT <= max_coverage


def test_intervals_match_students_t_over_scenes_and_over_seeds():
    values = np.random.default_rng(0).normal(size=(2000, 1))
    counts = np.ones_like(values)
    expected = stats.ttest_1samp(values[:, 0], 0).confidence_interval()
    assert estimate([Tally(values, counts)])[1] == pytest.approx(expected, abs=0.004)
    runs = [Tally(values + shift, counts) for shift in (1, 2, 4)]
    expected = stats.ttest_1samp([1, 2, 4], 0).confidence_interval()
    assert estimate(runs, [Tally(values, counts)])[1] == pytest.approx(expected)


def test_seven_successes_in_seven_trials_get_the_clopper_pearson_interval():
    images = np.random.default_rng(0).integers(0, 256, (14, 1, 8, 8), np.uint8)
    dataset = {"train": (images[:7], [0, 1] * 3 + [1]), "test": (images[7:], [1] * 7)}
    result = evaluate(lambda observation: [0, 1], IMAGE_ID, dataset=dataset, reward="label")
    assert result.intervals["return"] == pytest.approx(stats.binomtest(7, 7).proportion_ci())


def test_questions_about_one_image_are_resampled_together():
    items = make_world(FREE_VIEW_ID, split="test").data.items[:5]

    def compute_intervals(question_count):
        questions = tuple(
            Item(item.name, item.picture, item.size, item.trials, f"q{index}")
            for item in items
            for index in range(question_count)
        )
        dataset = Dataset("questions", lambda split, root: GazeSet(questions))
        return evaluate(
            lambda observation: [620, 4], VQA_ID, dataset=dataset, repeats=1, glimpses=3
        ).intervals

    duplicated, single = compute_intervals(12), compute_intervals(1)
    for name in ("scanmatch", "return"):
        assert duplicated[name] == pytest.approx(single[name], abs=0.01)


def estimate_difference(outcomes, baseline_outcomes, groups=None):
    tallies = (Tally(x.astype(float), np.ones(x.shape), groups, True) for x in (outcomes, baseline_outcomes))
    return estimate(*([tally] for tally in tallies))


@pytest.mark.parametrize("groups", [None, np.arange(240) // 8])
def test_identical_outcomes_get_the_narrowest_paired_interval(groups):
    baseline = np.repeat(np.random.default_rng(0).random((240, 1, 1)) < 0.5, 4, 1)
    # The policies disagree on 0, 1, 5 and 40 scenes after successive glimpses.
    is_discordant = np.arange(240)[:, None, None] < np.array([0, 1, 5, 40])[:, None]
    mean, bounds = estimate_difference(baseline ^ is_discordant, baseline, groups)
    widths = bounds[:, 1] - bounds[:, 0]
    assert mean[0] == 0 and 0 < widths[0] < 0.04 and widths[0] < widths[1:].min()


@pytest.mark.parametrize(("group_size", "is_clustered"), [(1, False), (8, False), (8, True)])
def test_paired_interval_covers_rare_and_frequent_discordances(group_size, is_clustered):
    rng, true_differences = np.random.default_rng(0), np.array([0.005, 0.015, 0.05, 0.1, 0.15, 0.3])
    groups, covered_counts = np.arange(30 * group_size) // group_size, 0
    for _ in range(200):
        difficulty = (rng.random(30)[groups] if is_clustered else rng.random(len(groups)))[:, None, None]
        baseline = np.repeat(difficulty < 0.5, len(true_differences), 1)
        low, high = estimate_difference(difficulty < 0.5 + true_differences[:, None], baseline, groups)[1].T
        covered_counts += (low <= true_differences) & (true_differences <= high)
    assert (covered_counts / 200 >= 0.93).all()


@pytest.mark.parametrize("scene_count", [2, 3, 4, 5, 8])
def test_winning_every_scene_is_significant_when_a_sign_test_says_so(scene_count):
    wins = np.ones((scene_count, 1), bool)
    low, _ = estimate_difference(wins, ~wins)[1]
    assert (low > 0) == (stats.binomtest(scene_count, scene_count, alternative="greater").pvalue < 0.05)
