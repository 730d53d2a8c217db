"""Ablate task guidance (TG), SCST and the Consistency-Divergence loss (CDL).

    python examples/ablation.py

This follows Table 2 of Chen, Jiang and Zhao (2021). The default data set, `shapes-vqa-small`, has simulated
observers. Repeat the command to resume.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import tyro

from glimpse_agents.cli.options import Pairs, parse_pairs
from glimpse_agents.policies import load_agent
from glimpse_agents.scanpath.losses import contrasts_of, gap, human_contrasts
from glimpse_agents.scanpath.prediction import sample
from glimpse_agents.trainers import choose_device, train
from glimpse_gym.data.catalog import HOMES
from glimpse_gym.data.scanpath import FRAME
from glimpse_gym.errors import GlimpseError
from glimpse_gym.evaluation import scanpaths
from glimpse_gym.evaluation.evaluate import describe, evaluation_world
from glimpse_gym.evaluation.results import Comparison
from glimpse_gym.evaluation.statistics import Tally, estimate
from glimpse_gym.files import write_text

VARIANTS = ("baseline", "TG", "SCST", "SCST+CDL", "TG+SCST", "TG+SCST+CDL")
EFFECTS = {
    "TG": [("TG", "baseline"), ("TG+SCST", "SCST")],
    "SCST": [("SCST", "baseline"), ("TG+SCST", "TG")],
    "CDL": [("SCST+CDL", "SCST"), ("TG+SCST+CDL", "TG+SCST")],
}
"""For each component, the pairs of variants with and without it."""
PAPER_SETTINGS = {"anchor": 0.0, "sibling_weight": 0.0, "validations": 1, "words": False}
"""As in the paper: no anchor, sibling penalty or checkpoint selection, and the task only as guidance."""
LONGER_SCHEDULE = {"steps": 400, "scst_steps": 200}
OUTCOMES = ("correct", "incorrect")


def main(
    set: Pairs,
    dataset: str = "shapes-vqa-small",
    split: str | None = None,
    preset: str = "quick",
    seeds: int = 3,
    out: Path = Path("runs/ablation"),
):
    """Train the six variants for each seed, and write the tables to `out`.

    Args:
        set: Settings that override the preset's, such as steps=1000.
        dataset: A data set with correct and incorrect observers.
        split: The split to evaluate. Default: the data set's evaluation split.
        preset: quick (trained for longer here), full or paper.
        seeds: The number of training seeds per variant.
        out: The directory for the runs and the tables.
    """
    env_id = HOMES.get(dataset, "GlimpseVQA-v0")
    device = choose_device(None)
    arguments = {"dataset": dataset, "split": split, "view": "full"}
    worlds = {name: evaluation_world(env_id, device, arguments | {"outcome": name}) for name in OUTCOMES}
    common_settings = PAPER_SETTINGS | (LONGER_SCHEDULE if preset == "quick" else {}) | parse_pairs(set)

    metrics = {variant: [] for variant in VARIANTS}
    for seed in range(seeds):
        for variant in VARIANTS:
            switches = {"guidance": "TG" in variant, "scst": "SCST" in variant, "cdl": "CDL" in variant}
            settings = common_settings | switches
            if "SCST" in variant:  # continue from the variant that has the same supervised stage
                supervised_variant = "TG" if "TG" in variant else "baseline"
                settings |= {"steps": 0, "start": str(out / f"{supervised_variant}-{seed}")}
            directory = out / f"{variant}-{seed}"
            train("scanpath", env_id, directory, preset=preset, seed=seed, settings=settings, dataset=dataset)
            metrics[variant].append(measure_outcomes(load_agent(directory, device=device), worlds))

    def select_runs(outcome):
        return {variant: [run[outcome] for run in runs] for variant, runs in metrics.items()}

    sections = []
    for outcome, world in worlds.items():
        settings = describe(world, 0, None, None) | {"preset": preset, "seeds": seeds}
        views = dict.fromkeys(VARIANTS, "full")
        Comparison.of(settings, select_runs(outcome), views, scanpaths.human_row(world)).save(out / outcome)
        sections.append((out / outcome / "results.md").read_text(encoding="utf-8"))
    sections.append(format_effects(select_runs("both")))
    write_text(out / "ablation.md", "\n".join(sections))
    print("\n".join(sections))


def measure_outcomes(agent, worlds):
    """Return the metrics for each outcome and, under `both`, for the items that have both outcomes."""
    metrics, samples, common_indices = {}, {}, {}
    for outcome, world in worlds.items():
        samples[outcome] = sample(agent, world, 10, seed=0)
        metrics[outcome] = scanpaths.similarity(world, samples[outcome])
        common_indices[outcome] = [
            index for index, item in enumerate(world.data.items) if all(map(item.scanpaths, OUTCOMES))
        ]

    def compute_item_means(outcome, name):
        tally, indices = metrics[outcome][name], common_indices[outcome]
        return tally.sums[indices] / tally.counts[indices].clip(1)

    correct, incorrect = ([samples[name][index] for index in common_indices[name]] for name in OUTCOMES)
    predicted = contrasts_of(correct, incorrect, [FRAME] * len(correct))
    targets = human_contrasts(worlds["correct"].data)[torch.tensor(common_indices["correct"])]
    both = {
        "ScanMatch": sum(compute_item_means(outcome, "scanmatch") for outcome in OUTCOMES) / 2,
        "gap of equation 6": gap(predicted, targets).numpy()[:, None],
    }
    if "roi_share" in metrics["correct"]:
        difference = compute_item_means("correct", "roi_share") - compute_item_means("incorrect", "roi_share")
        both["on task, correct minus incorrect"] = difference
    return metrics | {"both": {name: Tally(values, np.ones_like(values)) for name, values in both.items()}}


def format_effects(runs):
    """Return a Markdown table of each variant's metrics, and of each component's paired effect."""
    names = list(runs["baseline"][0])

    def format_row(label, variant, reference=None):
        cells = []
        for name in names:
            baseline = [run[name] for run in runs[reference]] if reference else ()
            mean, (low, high) = estimate([run[name] for run in runs[variant]], baseline)
            cells.append(f"{mean:.3f} [{low:.3f}, {high:.3f}]")
        return f"| {label} | {' | '.join(cells)} |"

    lines = ["**Items with observers of both outcomes, with 95% intervals over items and seeds**", ""]
    lines += [f"| | {' | '.join(names)} |", "|:--|" + "--:|" * len(names)]
    lines += [format_row(variant, variant) for variant in VARIANTS]
    for component, pairs in EFFECTS.items():
        for variant, reference in pairs:
            lines.append(format_row(f"{component} added to {reference}", variant, reference))
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    try:
        tyro.cli(main)
    except GlimpseError as error:
        sys.exit(str(error))
