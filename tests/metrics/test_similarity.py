"""Scanpath similarity metrics, against published values and the reference implementations."""

import doctest
import json
from pathlib import Path

import numpy as np
import pytest
import reference_metrics as reference
from reference_metrics import FRAME, make_random_walk

from glimpse_gym import metrics
from glimpse_gym.data.guidance import owlvit
from glimpse_gym.errors import GlimpseError
from glimpse_gym.metrics import likelihood, similarity


def load_pairs(name):
    return json.loads(Path(__file__).with_name(name).read_text())["pairs"]


def compute_all_metrics(human, predicted, size=FRAME):
    scanmatch = [metrics.scanmatch(human, predicted, size, durations) for durations in (False, True)]
    others = [metrics.sed(human, predicted, size), metrics.stde(human, predicted, size)]
    return np.array([*scanmatch, *metrics.multimatch(human, predicted, size), *others])


def test_published_pairs_match_individually_and_pairwise():
    published = load_pairs("metric-pairs.json")
    expected = np.array([[pair[name] for name in metrics.METRICS] for pair in published], float)
    humans, predicted = ([pair[key] for pair in published] for key in ("human", "predicted"))
    pairwise = np.transpose(
        [matrix.diagonal() for matrix in metrics.pairwise(humans, predicted, FRAME).values()]
    )
    assert len(expected) == 60
    np.testing.assert_allclose(
        list(map(compute_all_metrics, humans, predicted, strict=True)), expected, rtol=0, atol=1e-6
    )
    np.testing.assert_allclose(pairwise, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("variant", ["plain", "simplified"])
def test_multimatch_breaks_ties_and_simplifies_like_multimatch_gaze(variant):
    for pair in load_pairs("multimatch-pairs.json"):
        scores = metrics.multimatch(pair["human"], pair["predicted"], FRAME, simplify=variant == "simplified")
        np.testing.assert_allclose(scores, pair[variant], rtol=0, atol=1e-6)


def load_scanpaths_in_seconds():
    return [np.loadtxt(Path(__file__).with_name(f"seconds-{name}.tsv"), skiprows=1) for name in "ab"]


def test_multimatch_without_stretch_matches_multimatch_gaze():
    scores = metrics.multimatch(*load_scanpaths_in_seconds(), (1280, 720), stretch=False)
    assert scores.round(4).tolist() == [0.8511, 0.6088, 0.8587, 0.7793, 0.6181]


@pytest.mark.parametrize(
    "call",
    [
        lambda seconds, ms: metrics.scanmatch(seconds, seconds, FRAME, durations=True),
        lambda seconds, ms: metrics.scanmatch(ms, seconds[:1], FRAME, durations=True),
        lambda seconds, ms: metrics.multimatch(ms, seconds, FRAME),
        lambda seconds, ms: metrics.multimatch(seconds, seconds, FRAME, simplify=True),
        lambda seconds, ms: metrics.pairwise([seconds], [seconds], FRAME),
        lambda seconds, ms: metrics.pairwise([ms], [ms, seconds, ms], FRAME, ["multimatch"]),
        lambda seconds, ms: metrics.score_blocks(
            *[metrics.pack_scanpaths([seconds], FRAME)] * 2, np.array([[0, 1, 0, 1]])
        ),
    ],
)
def test_seconds_are_rejected_where_they_would_change_a_score(call):
    seconds = load_scanpaths_in_seconds()[0]
    with pytest.raises(GlimpseError, match="look like seconds"):
        call(seconds, seconds * [1, 1, 1000])


def test_irrelevant_seconds_and_brief_fixations_are_accepted():
    seconds, brief = load_scanpaths_in_seconds()[0], [[5, 5, 3.3], [50, 50, 1], [90, 90, 200]]
    assert metrics.scanmatch(seconds, seconds, FRAME) == metrics.self_similarity([seconds] * 2, FRAME) == 1
    assert metrics.pairwise([brief], [brief, [[5, 5, 4]]], FRAME)["scanmatch_duration"].tolist() == [[1, 0]]


def test_simplification_merges_a_straight_run():
    run, jump = (
        [[20, 20, 100], [120, 20, 100], [220, 20, 400], [220, 200, 400]],
        [[20, 20, 100], [220, 20, 400], [220, 200, 400]],
    )
    assert metrics.multimatch(run, jump, FRAME, simplify=True).tolist() == [1] * 5
    assert metrics.multimatch(run, jump, FRAME, simplify=metrics.Simplification(duration=50))[0] < 1


@pytest.mark.parametrize(("human_count", "max_length"), [(1, 12), (5, 12), (19, 6), (4, 50)])
@pytest.mark.parametrize("settings", [{}, {"grid": (8, 5), "threshold": 2.0, "gap": -0.4, "time_bin": 80}])
def test_scanmatch_equals_the_reference_at_any_size(human_count, max_length, settings):
    rng = np.random.default_rng(human_count)
    humans, predicted = (
        [make_random_walk(rng, rng.integers(1, max_length)) for _ in range(n)] for n in (human_count, 2)
    )
    humans[0] = make_random_walk(rng, max_length)
    scores = metrics.pairwise(humans, predicted, FRAME, settings=metrics.ScanMatch(**settings))
    for name, time_bin in (("scanmatch", None), ("scanmatch_duration", settings.get("time_bin", 50))):
        expected = [
            [reference.scanmatch(a, b, **settings | {"time_bin": time_bin}) for b in predicted]
            for a in humans
        ]
        np.testing.assert_allclose(scores[name], expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(20))
def test_identity_symmetry_range_and_scale_invariance(seed):
    rng = np.random.default_rng(seed)
    a, b = make_random_walk(rng, rng.integers(3, 20)), make_random_walk(rng, rng.integers(3, 20))
    a[0, 2] = 100
    scores, size = compute_all_metrics(a, b), rng.integers(100, 3000, 2)
    np.testing.assert_allclose(scores[-2:], [reference.sed(a, b), reference.stde(a, b)])
    np.testing.assert_allclose(compute_all_metrics(a, a), [1] * 7 + [0, 1])
    np.testing.assert_allclose(compute_all_metrics(b, a)[[0, 1, 7]], scores[[0, 1, 7]])
    assert ((np.delete(scores, 7) >= 0) & (np.delete(scores, 7) <= 1)).all()
    shifted = [path + np.array([0.01, 0.01, 0]) for path in (a, b)]  # avoid the bin edges
    stretched = [path * [*(size / FRAME), 1] for path in shifted]
    np.testing.assert_allclose(
        compute_all_metrics(*stretched, size)[[0, 1, 7, 8]], compute_all_metrics(*shifted)[[0, 1, 7, 8]]
    )


def test_doubling_durations_changes_only_the_duration_scores():
    path = make_random_walk(np.random.default_rng(0), 8)
    changed = ~np.isclose(compute_all_metrics(path, path * [1, 1, 2]), compute_all_metrics(path, path))
    assert np.array(metrics.METRICS)[changed].tolist() == ["scanmatch_duration", "multimatch_duration"]


@pytest.mark.parametrize(
    ("ms", "symbols"), [(24, 0), (25, 0), (25.9, 0), (26, 1), (75, 2), (125, 2), (126, 3)]
)
def test_durations_are_floored_to_ms_and_halves_round_to_even(ms, symbols):
    assert metrics.scanmatch([[5, 5, 500]], [[5, 5, ms]], FRAME, durations=True) == pytest.approx(
        symbols / 10
    )


def test_positions_are_clamped_and_never_rounded():
    assert metrics.scanmatch([[-40, 900, 99]], [[19.99, 220, 99]], FRAME) == 1
    assert metrics.sed([[320, 240, 99]], [[256, 192, 99]], FRAME) == 0
    assert metrics.sed([[63.99, 0, 99]], [[64, 0, 99]], FRAME) == 1


def test_empty_prediction_scores_worst_and_short_prediction_has_no_multimatch():
    human = make_random_walk(np.random.default_rng(0), 6)
    assert compute_all_metrics(human, []).tolist() == [0] * 7 + [6, 0]
    assert np.isnan(metrics.multimatch(human, human[:2], FRAME)).all()
    assert metrics.pairwise([], [human], FRAME)["sed"].shape == (0, 1)


def test_any_array_like_is_accepted_and_not_modified():
    rng = np.random.default_rng(0)
    a, b = make_random_walk(rng, 6, (800, 600)).round(), make_random_walk(rng, 7, (800, 600)).round()
    expected, original = compute_all_metrics(a, b, (800, 600)), a.copy()
    a.flags.writeable = False
    for other in (b.astype(np.uint16), b.astype(np.float32), np.asfortranarray(b), b.tolist()):
        np.testing.assert_array_equal(compute_all_metrics(a, other, np.array([800, 600])), expected)
    np.testing.assert_array_equal(a, original)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ([[1, 2]], r"shape \(1, 2\)"),
        ([[1, 2, 3], [1, 2]], "not an array of numbers"),
        ([[1, 2, 3], [np.nan, 2, 3]], "fixation 2: .*finite"),
        ([[1, 2, -3]], "negative"),
        ([[1, 2, 250_000]], "microseconds"),
        ([[1, 2, 3]] * 3001, "3,001 fixations"),
        ([[1, 2, 100_000]] * 20, "33.3 minutes"),
    ],
)
def test_error_names_the_invalid_scanpath(path, message):
    valid = [[1, 2, 3]]
    with pytest.raises(GlimpseError, match=f"The predicted scanpath.*{message}"):
        metrics.stde(valid, path, FRAME)
    with pytest.raises(GlimpseError, match=f"Human scanpath 1.*{message}"):
        metrics.pairwise([valid, path], [valid], FRAME)


def test_invalid_settings_are_rejected():
    valid = [[1, 2, 3]]
    for size in (320, (320, 0), (1, 2, 3), (np.nan, 2)):
        with pytest.raises(GlimpseError, match="width, height"):
            metrics.sed(valid, valid, size)
    with pytest.raises(GlimpseError, match="Did you mean 'scanmatch'"):
        metrics.pairwise([valid], [valid], FRAME, ["scanmach"])
    for settings in ({"grid": (0, 4)}, {"threshold": 0}, {"gap": 1}, {"time_bin": 0.05}):
        with pytest.raises(GlimpseError):
            metrics.ScanMatch(**settings)


def test_best_variants_and_self_similarity():
    rng = np.random.default_rng(1)
    a, b, c = (make_random_walk(rng, n) for n in (5, 8, 6))
    assert metrics.sed_best([a, b], c, FRAME) == min(reference.sed(a, c), reference.sed(b, c))
    assert metrics.stde_best([a, b], c, FRAME) == pytest.approx(
        max(reference.stde(a, c), reference.stde(b, c))
    )
    assert metrics.self_similarity([a, a, a], FRAME) == 1
    assert metrics.self_similarity([a, b], FRAME) == pytest.approx(reference.scanmatch(a, b))
    assert np.isnan(metrics.self_similarity([a], FRAME))


@pytest.mark.parametrize("module", [similarity, likelihood, owlvit])
def test_docstring_examples_run(module):
    result = doctest.testmod(module)
    assert result.attempted and not result.failed
