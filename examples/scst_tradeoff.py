"""Plot validation ScanMatch against self_similarity for several weights of the paper's SCST.

    python examples/scst_tradeoff.py --dataset osie --preset full

Every run starts from one supervised run. The weight of the SCST loss relative to the supervised loss is
1 / `anchor`. The plot also shows the supervised model at lower temperatures. Repeat the command to resume.
"""

import sys
from pathlib import Path

import tyro
from matplotlib.figure import Figure

import glimpse_gym
from glimpse_agents.cli.options import Pairs, parse_pairs
from glimpse_agents.policies import load_agent
from glimpse_agents.trainers import choose_device, train
from glimpse_gym.data.catalog import HOMES, find_dataset
from glimpse_gym.envs.world import make_world
from glimpse_gym.errors import GlimpseError
from glimpse_gym.evaluation.scanpaths import human_row
from glimpse_gym.files import atomic, write_text

METRICS = ("scanmatch", "scanmatch_duration", "self_similarity", "scanmatch_mmd", "bits_per_fixation")
CURVE_STYLES = (("#0072b2", 7), ("#e69f00", -13))
"""The colour of each curve, and the vertical offset of its labels in points."""


def main(
    set: Pairs,
    dataset: str = "shapes-free",
    preset: str = "quick",
    weights: tuple[float, ...] = (30, 100, 250, 1000, float("inf")),
    temperatures: tuple[float, ...] = (1.0, 0.8, 0.65, 0.5),
    out: Path = Path("runs/tradeoff"),
):
    """Train one run per weight, and write tradeoff.png and tradeoff.md to `out`.

    Args:
        set: Settings that override the preset's, such as sibling_weight=1 for the proper scoring rule.
        dataset: A gaze data set.
        preset: quick, full or paper.
        weights: The weights of the SCST loss. With inf, there is no supervised loss.
        temperatures: The sampling temperatures of the supervised model.
        out: The directory for the runs and the plot.
    """
    env_id, device = HOMES.get(dataset, "GlimpseFreeView-v0"), choose_device(None)
    split = find_dataset(env_id, dataset).tuning_split
    common_settings = {"validations": 1, "sibling_weight": 0.0} | parse_pairs(set)

    def train_agent(name, **settings):
        run = train(
            "scanpath",
            env_id,
            out / name,
            preset=preset,
            settings=common_settings | settings,
            dataset=dataset,
        )
        return load_agent(run.folder, device=device)

    def evaluate_agent(agent, temperature=1.0):
        agent.temperature = temperature
        return glimpse_gym.evaluate(agent, env_id, dataset=dataset, split=split, device=device)

    supervised = train_agent("supervised", scst=False)
    by_temperature = {
        f"{temperature:g}": evaluate_agent(supervised, temperature) for temperature in temperatures
    }
    by_weight = {"0": evaluate_agent(supervised)}
    for weight in weights:
        agent = train_agent(f"weight-{weight:g}", start=str(out / "supervised"), steps=0, anchor=1 / weight)
        by_weight[f"{weight:g}"] = evaluate_agent(agent)

    curves = {"SCST, by its weight": by_weight, "supervised, by temperature": by_temperature}
    with atomic(out / "tradeoff.png") as temporary_path:
        plot_curves(curves, make_world(env_id, dataset=dataset, split=split)).savefig(temporary_path)
    lines = [f"| | {' | '.join(METRICS)} |", "|:--|" + "--:|" * len(METRICS)]
    for title, curve in (("SCST weight", by_weight), ("supervised, temperature", by_temperature)):
        for label, result in curve.items():
            cells = (
                "{:.3f} [{:.3f}, {:.3f}]".format(result[name], *result.intervals[name]) for name in METRICS
            )
            lines.append(f"| {title} {label} | {' | '.join(cells)} |")
    write_text(out / "tradeoff.md", "\n".join([*lines, ""]))
    print("\n".join(lines))


def plot_curves(curves, world):
    figure = Figure((9, 3.7), dpi=130, layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    human = human_row(world)
    observers = "simulated observers" if world.dataset.simulated else "people"
    left.plot(human["self_similarity"].mean, human["scanmatch"].mean, "k*", markersize=11, label=observers)
    for axes, metric in ((left, "scanmatch"), (right, "bits_per_fixation")):
        for (title, curve), (colour, y_offset) in zip(curves.items(), CURVE_STYLES, strict=True):
            points = [(result["self_similarity"], result[metric]) for result in curve.values()]
            axes.plot(*zip(*points, strict=True), "o-", color=colour, label=title)
            for label, point in zip(curve, points, strict=True):
                axes.annotate(
                    label, point, (0, y_offset), textcoords="offset points", ha="center", color=colour
                )
        axes.set(xlabel="self_similarity", ylabel=metric)
        axes.margins(0.08, 0.12)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    figure.legend(*left.get_legend_handles_labels(), frameon=False, loc="outside lower center", ncols=3)
    figure.suptitle(f"{world.dataset.name}, {world.settings.split} split", parse_math=False)
    return figure


if __name__ == "__main__":
    try:
        tyro.cli(main)
    except GlimpseError as error:
        sys.exit(str(error))
