"""Compare the held-out likelihood of a scene's latent under the BNAF and under affine flows.

    python examples/flow_ablation.py --dataset mnist --preset full

Both models have the same seed, and therefore the same autoencoder. Repeat the command to resume.
"""

from pathlib import Path

import torch
import tyro

import glimpse_agents
from glimpse_agents.imaginative.glimpses import Geometry
from glimpse_gym import Truth
from glimpse_gym.envs.world import make_world

NO_READOUTS = {"readout_steps": (0, 0), "gain_steps": 0, "latent_steps": 0}
GLIMPSE_COUNT = 3


@torch.no_grad()
def compute_nll(run_directory, world):
    """Return -log p(z | h_t) in nats after each random glimpse, with shape (glimpses, scenes)."""
    imagination = glimpse_agents.load_perceiver(run_directory).model.imagination
    generator = torch.manual_seed(0)
    position_indices = torch.randint(len(world.positions), (GLIMPSE_COUNT, len(world)), generator=generator)
    geometry = Geometry(world.sensor, world.frame, world.grid)
    sequence = geometry.sense(world.images, world.positions[position_indices])
    context = imagination.contexts(sequence, torch.arange(GLIMPSE_COUNT).unsqueeze(1).expand(-1, len(world)))
    backbone = imagination.backbone
    mean, std = imagination.posterior(backbone.likelihood.target(Truth(world.images / 255), backbone.size))
    latents = mean + std * torch.randn(mean.shape, generator=generator)
    return imagination.latent_cost(latents, context)[0]


def main(dataset: str = "digits", preset: str = "quick", seed: int = 0, out: Path = Path("runs/flows")):
    world = make_world("GlimpseImage-v0", dataset=dataset, split="test")
    nll = {}
    for name, settings in (("BNAF", {}), ("affine", {"flow_units": 0})):
        run_directory = out / f"{name}-{seed}"
        glimpse_agents.train(
            "imaginative",
            "GlimpseImage-v0",
            run_directory,
            preset=preset,
            seed=seed,
            settings=settings | NO_READOUTS,
            dataset=dataset,
        )
        nll[name] = compute_nll(run_directory, world)
    nll["affine minus BNAF"] = nll["affine"] - nll["BNAF"]
    for name, by_glimpse in nll.items():
        cells = [
            f"{values.mean():.2f} ±{1.96 * values.std() / len(values) ** 0.5:.2f}" for values in by_glimpse
        ]
        print(name, *cells, sep=" | ")


if __name__ == "__main__":
    tyro.cli(main)
