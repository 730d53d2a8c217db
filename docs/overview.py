"""Draw images/overview.png: python docs/overview.py IMAGINATIVE_RUN_ON_MNIST"""

import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from glimpse_agents import load_agent, load_perceiver
from glimpse_gym.envs.world import make_world
from glimpse_gym.evaluation import Rollout
from glimpse_gym.viz.scanpaths import TEXT_COLOUR
from glimpse_gym.viz.strips import draw_episode_strips, select_example_scenes

DOCS = Path(__file__).parent
CELL_SIZE = 98
STRIP_LEFT = 900

world = make_world("GlimpseImage-v0", dataset="mnist", split="test")
rollout = Rollout.from_world(world, load_agent(sys.argv[1]), select_example_scenes(world, 2))
strip = draw_episode_strips(rollout, load_perceiver(sys.argv[1]))[1]
rows = [row for row in strip.rows if row[0] != "imagined 4"]

image = Image.new("RGB", (STRIP_LEFT + 5 * CELL_SIZE + 8, 560), TEXT_COLOUR)
image.paste(Image.open(DOCS / "environments" / "vqa.png"), (0, 30))
draw, font = ImageDraw.Draw(image), ImageFont.load_default(17)
draw.text((8, 9), "Look as people do (this observer is simulated)", "white", font)
draw.text((STRIP_LEFT, 9), "Look where you are least sure (an MNIST digit)", "white", font)
for row, (label, cells) in enumerate(rows):
    draw.text((STRIP_LEFT - 8, 38 + (row + 0.5) * CELL_SIZE), label.rstrip(" 123"), "#b8c0d0", font, "rm")
    for column, cell in enumerate(cells[:5]):
        thumbnail = cell.resize((CELL_SIZE - 3, CELL_SIZE - 3), Image.Resampling.BOX)
        image.paste(thumbnail, (STRIP_LEFT + column * CELL_SIZE, 38 + row * CELL_SIZE))
image.save(DOCS / "images" / "overview.png", optimize=True)
