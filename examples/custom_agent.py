"""Compare a custom agent with built-in policies.

On the command line: glimpse-gym compare --policies random coverage examples/custom_agent.py:FollowInk
"""

from torch.nn.functional import avg_pool2d

import glimpse_agents
from glimpse_agents.baselines.coverage import window_means


class FollowInk:
    """Prefers unseen pixels near the ink seen so far, and otherwise near the centre."""

    def reset(self, episodes):
        self.episodes, self.canvas = episodes, episodes.canvas()

    def act(self, observation):
        self.canvas.paste(observation["glimpse"], self.episodes.centre(observation))
        expected_ink = avg_pool2d(self.canvas.picture, 9, stride=1, padding=4) + 0.1
        scores = window_means((expected_ink * (1 - self.canvas.seen))[:, 0], self.episodes)
        return self.episodes.choose(scores - 0.1 * self.episodes.positions.norm(dim=1), observation)


if __name__ == "__main__":
    # Omit `perceiver=None` to train the imaginative model, which adds error and accuracy curves.
    policies = {"mine": FollowInk, "random": "random", "coverage": "coverage"}
    print(glimpse_agents.compare(policies, "GlimpseImage-v0", perceiver=None))
