"""Draw images/answering.jpg from an answerer's run: python docs/answering.py RUN_DIRECTORY"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from glimpse_agents import load_agent, load_perceiver
from glimpse_gym.envs.world import make_world
from glimpse_gym.evaluation import Rollout
from glimpse_gym.viz.strips import draw_episode_strips, select_example_scenes

world = make_world("GlimpseVQA-v0", split="test", guidance="none", glimpses=3)
rollout = Rollout.from_world(world, load_agent(sys.argv[1]), select_example_scenes(world, 4))
strips = draw_episode_strips(rollout, load_perceiver(sys.argv[1]))
# Select the episode whose answer probabilities change most.
strip = max(strips, key=lambda strip: np.std([np.asarray(bars) for bars in strip.rows[1][1]], axis=0).sum())
(_, canvases), (_, bar_charts) = strip.rows
image = Image.new("RGB", (5 * 328, 416), "white")
draw, font = ImageDraw.Draw(image), ImageFont.load_default(24)
draw.text((4, 6), strip.title, "black", font)
for column, title in enumerate(
    ["at the start", "1 fixation", "2 fixations", "3 fixations", "the whole picture"]
):
    draw.text((328 * column + 4, 48), title, "dimgrey", font)
    image.paste(canvases[column], (328 * column + 4, 82))
for column, bar_chart in enumerate(bar_charts):
    image.paste(bar_chart, (328 * column + 4, 326))
image.save(Path(__file__).parent / "images" / "answering.jpg", quality=90)
