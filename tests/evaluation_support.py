"""Agents, data and parsers shared by the tests of evaluation and viz."""

from html.parser import HTMLParser
from pathlib import Path

import numpy as np
from reference_metrics import FRAME
from support import make_small_dataset

from glimpse_gym.data.gaze import GazeSet, Item, Trial

IMAGE_ID, FREE_VIEW_ID, VQA_ID = "GlimpseImage-v0", "GlimpseFreeView-v0", "GlimpseVQA-v0"
IMAGE_COUNT = 12
SMALL_IMAGES = make_small_dataset(IMAGE_ID, IMAGE_COUNT)
SMALL_QUESTIONS = make_small_dataset(VQA_ID, 8)
# Each contains characters that are special in HTML, rich markup, LaTeX, a spreadsheet or Markdown.
MARKUP_NAMES = ["<script>a</script>", "[bold]b[/red] :smile:", r"$\nope{$ 5% a_b & #1 ~^", "=1+1", "_c|*d*"]


class RandomAgent:
    """Chooses uniformly, with the episodes' own random numbers."""

    def reset(self, episodes):
        self.episodes = episodes

    def act(self, observation):
        scores = self.episodes.uniform(observation, len(self.episodes.positions))
        return self.episodes.choose(scores, observation)


class HtmlPage(HTMLParser):
    """Collects the text nodes, the tag names and the `src` and `href` attributes of `html`."""

    def __init__(self, html):
        super().__init__()
        self.texts, self.tags, self.urls = [], set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def make_agent_class(**members):
    """Return a subclass of `RandomAgent` named Mine, with `members` added or overridden."""
    return type("Mine", (RandomAgent,), members)


def make_gaze_set(*groups, size=FRAME):
    """Return a gaze set with one item per group of scanpaths. Observers with an even index are correct."""
    trials = (
        tuple(Trial(str(index), np.array(path, float), index % 2 == 0) for index, path in enumerate(group))
        for group in groups
    )
    return GazeSet(tuple(Item(f"{n}.png", Path(f"{n}.png"), size, group) for n, group in enumerate(trials)))
