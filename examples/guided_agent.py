"""An agent that fixates the objects that the question names.

glimpse-gym compare --dataset daquar --scenes 20 --policies coverage examples/guided_agent.py:Guided
"""

import numpy as np
import torch

from glimpse_agents.baselines.coverage import Unseen
from glimpse_gym.data.guidance import guidance_map

BASE_WEIGHT = 0.1
"""The base weight of every pixel, since the answer is often a nearby object. The best detection adds 1."""


class Guided:
    """Fixates the unseen pixels of the question's objects, which OWL-ViT detects in the whole image."""

    view = "full"

    def reset(self, episodes):
        self.episodes, self.unseen = episodes, Unseen(episodes)
        maps = [
            guidance_map(episodes.image(env_index), task, "owlvit", device=episodes.device)
            for env_index, task in enumerate(episodes.tasks)
        ]
        self.weights = torch.tensor(np.stack(maps), device=episodes.device) + BASE_WEIGHT

    def act(self, observation):
        self.unseen.add(observation)
        return self.episodes.choose(self.unseen.means(self.weights), observation)
