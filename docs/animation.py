"""Draw images/looking.gif and images/shapes-detail.png: python docs/animation.py COMPARISON_DIRECTORY

The directory is the `out` of a comparison on shapes-detail, with the runs `ppo` and `answerer`.
"""

import sys
from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageFont

from glimpse_agents import load_agent, load_perceiver
from glimpse_agents.baselines.coverage import Coverage
from glimpse_agents.baselines.oracle import Oracle
from glimpse_gym.envs.world import make_world
from glimpse_gym.evaluation import Rollout
from glimpse_gym.sensors import to_image

IMAGES = Path(__file__).parent / "images"
ZOOM, MARGIN, LINE_HEIGHT = 2, 16, 44
PANEL_WIDTH, PANEL_HEIGHT = 320 * ZOOM, 240 * ZOOM
BACKGROUND, CORRECT_COLOUR = (24, 28, 38), (110, 225, 140)
FONT = ImageFont.load_default(26)


def play_episode(world, agent, scene, perceiver=None):
    """Return the canvas, with the fovea outlined, and the perceiver's belief after each glimpse."""
    rollout = Rollout.from_world(world, agent, torch.tensor([scene]))
    canvas, steps = rollout.episodes.canvas(), []
    if perceiver:
        perceiver.reset(rollout.episodes)
    for observation in rollout:
        centre = rollout.episodes.centre(observation)
        canvas.paste(observation["glimpse"], centre)
        image = enlarge_image(to_image(canvas.picture[0].where(canvas.acuity[0] > 0, 0.25)))
        x, y = centre[0].tolist()
        ImageDraw.Draw(image).rectangle(
            [ZOOM * edge for edge in (x - 9, y - 9, x + 9, y + 9)], None, "black", 2
        )
        if perceiver:
            perceiver.observe(observation)
        steps.append((image, perceiver.beliefs()[0] if perceiver else None))
    return steps


def enlarge_image(image):
    return image.resize((PANEL_WIDTH, PANEL_HEIGHT), Image.Resampling.NEAREST)


def draw_panels(title, panels):
    """Draw a title over a row of panels, each an image with a caption and its colour."""
    size = len(panels) * (PANEL_WIDTH + MARGIN) + MARGIN, PANEL_HEIGHT + 2 * LINE_HEIGHT
    page = Image.new("RGB", size, BACKGROUND)
    draw = ImageDraw.Draw(page)
    draw.text((MARGIN, LINE_HEIGHT / 2), title, "white", FONT, "lm")
    for index, (image, caption, colour) in enumerate(panels):
        left = MARGIN + index * (PANEL_WIDTH + MARGIN)
        page.paste(image, (left, LINE_HEIGHT))
        draw.text((left, size[1] - LINE_HEIGHT / 2), caption, colour, FONT, "lm")
    return page


def draw_animation(directory):
    """Show the first test question that `ppo` answers correctly and `coverage` does not."""
    world = make_world("GlimpseVQA-v0", dataset="shapes-detail", split="test", memory=True)
    agents = {"coverage": Coverage(world.training), "ppo": load_agent(directory / "ppo")}
    perceiver = load_perceiver(directory / "answerer")
    for scene, item in enumerate(world.gaze_set.items):
        episodes = {name: play_episode(world, agent, scene, perceiver) for name, agent in agents.items()}
        if [next(iter(steps[-1][1])) == item.answer for steps in episodes.values()] == [False, True]:
            break
    frames = []
    for step in range(world.steps + 1):
        panels = []
        for name, steps in episodes.items():
            image, belief = steps[min(step, len(steps) - 1)]
            answer, probability = next(iter(belief.items()))
            colour = CORRECT_COLOUR if answer == item.answer and probability > 0.5 else "white"
            panels.append(
                (image, f"{name}, fixation {step}: the answer is {answer} ({probability:.0%})", colour)
            )
        frames.append(draw_panels(item.task, panels))
    durations = [800] * world.steps + [2500]
    frames[0].save(
        IMAGES / "looking.gif", save_all=True, append_images=frames[1:], duration=durations, loop=0
    )


def draw_datasets():
    rows = []
    for name, scene in (("shapes-detail", 0), ("shapes-detail-hard", 1)):
        world = make_world("GlimpseVQA-v0", dataset=name, split="validation")
        item, canvas = world.gaze_set.items[scene], play_episode(world, Oracle(), scene)[-1][0]
        panels = [(enlarge_image(item.picture()), name, "white"), (canvas, "the oracle's glimpses", "white")]
        rows.append(draw_panels(f"{item.task} ({item.answer})", panels))
    page = Image.new("RGB", (rows[0].width, 2 * rows[0].height))
    for index, row in enumerate(rows):
        page.paste(row, (0, index * row.height))
    page.save(IMAGES / "shapes-detail.png", optimize=True)


draw_animation(Path(sys.argv[1]))
draw_datasets()
