"""The Recurrent Attention Model (Mnih, Heess, Graves and Kavukcuoglu, 2014) as a custom trainer.

The paper is https://arxiv.org/abs/1406.6247.

glimpse-gym compare --dataset mnist --preset full --policies random examples/ram.py:RAM --seeds 3
"""

from dataclasses import dataclass

import torch
from torch import nn
from torch.distributions import Normal
from torch.nn import functional as F

from glimpse_agents import Stage, fit


@dataclass(frozen=True)
class Settings:
    steps: int
    inputs: int
    classes: int
    batch_size: int = 256
    learning_rate: float = 2e-3
    hidden: int = 256
    spread: float = 0.15
    """The standard deviation of the location policy during training."""


class Network(nn.Module):
    def __init__(self, settings):
        super().__init__()
        inputs, classes, hidden = settings.inputs, settings.classes, settings.hidden
        self.what = nn.Sequential(nn.Flatten(), nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, hidden))
        self.where = nn.Sequential(nn.Linear(2, 128), nn.ReLU(), nn.Linear(128, hidden))
        self.core = nn.Linear(hidden, hidden)
        self.look, self.classify, self.baseline = (nn.Linear(hidden, size) for size in (2, classes, 1))

    def forward(self, glimpse, location, state):
        """Return the next state, the class scores, the mean of the next location, and the baseline."""
        features = F.relu(self.what(glimpse) + self.where(location))
        state = features if state is None else F.relu(features + self.core(state))
        # Only the classification loss trains the state, because REINFORCE's gradient is much noisier.
        detached = state.detach()
        return state, self.classify(state), self.look(detached).float().tanh(), self.baseline(detached)[:, 0]


class Agent:
    def __init__(self, network):
        self.network = network

    def reset(self, episodes):
        self.episodes, self.state = episodes, None

    def predict(self, observation):  # called after every glimpse, and before act
        self.state, scores, self.next_location, _ = self.network(
            observation["glimpse"], observation["location"], self.state
        )
        return scores

    def act(self, observation):
        distances = (self.episodes.positions - self.next_location[:, None]).norm(dim=2)
        return self.episodes.choose(-distances, observation)


class RAM:
    def settings(self, preset, world):
        world.require("RAM learns from classes", "classes")
        steps = {"quick": 1500, "full": 15_000, "paper": 100_000}[preset]
        glimpse = world.sense(torch.tensor([0], device=world.device), world.positions[:1])
        return Settings(steps, glimpse.numel(), len(world.answers))

    def train(self, world, settings, run):
        network = Network(settings).to(world.device)

        def compute_loss(batch):
            # Sampling through `batch` keeps resumed and distributed runs equal to an uninterrupted one.
            scenes = batch.indices(len(world))
            centre = world.positions[batch.randint(len(world.positions))]
            labels = world.labels[scenes]
            state = None
            losses, log_probs, baselines = [], [], []
            for _ in range(world.steps + 1):
                state, scores, mean, baseline = network(
                    world.sense(scenes, centre), world.frame.location(centre), state
                )
                location = (mean + settings.spread * batch.randn(2)).detach()
                centre = world.positions[world.grid.nearest(world.frame.point(location))]
                losses.append(F.cross_entropy(scores, labels))
                log_probs.append(Normal(mean, settings.spread, validate_args=False).log_prob(location).sum(1))
                baselines.append(baseline)
            reward = (scores.argmax(1) == labels).float()
            advantages = reward - torch.stack(baselines[:-1])
            reinforce = -(advantages.detach() * torch.stack(log_probs[:-1])).mean()
            total = losses[-1] + torch.stack(losses).mean() + reinforce + advantages.square().mean()
            return {"loss": total, "accuracy": reward.mean()}

        stage = Stage(
            "hybrid",
            settings.steps,
            settings.batch_size,
            network.parameters(),
            compute_loss,
            settings.learning_rate,
            weight_decay=0.05,
            clip=1.0,
        )
        fit(network, [stage], run)

    def load(self, run, device):
        return Agent(run.restore(lambda: Network(run.settings(Settings)), device))
