"""Compare the error of the imagined photograph with that of interpolating the seen pixels.

    python examples/inpainting.py --dataset imagenette --preset full --inpainter facebook/vit-mae-base

That inpainter is for non-commercial use only. Without `--inpainter`, no pretrained model is used.
`Interpolation` is also a minimal example of a custom perceiver.
"""

from pathlib import Path

import tyro

import glimpse_agents
from glimpse_gym.sensors.interpolation import fill_unseen

NO_READOUTS = {"encoder": "", "readout_steps": (0, 0), "gain_steps": 0, "latent_steps": 0}


class Interpolation:
    def reset(self, episodes):
        self.episodes, self.canvas = episodes, episodes.canvas()

    def observe(self, observation):
        self.canvas.paste(observation["glimpse"], self.episodes.centre(observation))

    def score(self, truth):
        prediction = fill_unseen(self.canvas.picture, self.canvas.acuity)
        return {"mean_error": (prediction - truth.image).square().mean((1, 2, 3))}


def main(
    dataset: str,
    preset: str = "quick",
    scenes: int = 400,
    out: Path = Path("runs/inpainting"),
    inpainter: str = "",
):
    arguments = {"dataset": dataset, "sensor": "crop", "first_glimpse": "random"}
    settings = NO_READOUTS | {"inpainter": inpainter}
    glimpse_agents.train("imaginative", "GlimpseImage-v0", out, preset=preset, settings=settings, **arguments)
    for name, perceiver in (("imagined", out), ("interpolated", Interpolation())):
        comparison = glimpse_agents.compare(["coverage"], perceiver=perceiver, scenes=scenes, **arguments)
        result = comparison["coverage"]
        for metric in sorted({"mean_error", "calibration"} & set(result.metrics)):
            curve = zip(result[metric], result.intervals[metric], strict=True)
            print(name, metric, *(f"{value:.4f} ±{(high - low) / 2:.4f}" for value, (low, high) in curve))


if __name__ == "__main__":
    tyro.cli(main)
