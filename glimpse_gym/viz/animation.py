"""Writes an episode as an animated GIF."""

from pathlib import Path

from PIL import Image

from glimpse_gym.evaluation import Rollout
from glimpse_gym.files import atomic
from glimpse_gym.viz.frames import render_frame

FRAME_MS, LAST_FRAME_MS = 500, 2000


def write_gif(path: Path, rollout: Rollout) -> None:
    """Run `rollout`, which has one episode, and write one frame per glimpse to `path`."""
    first, *others = [Image.fromarray(render_frame(rollout.core, 0)) for _ in rollout]
    durations = [FRAME_MS] * len(others) + [LAST_FRAME_MS]
    with atomic(path) as temporary_path:
        first.save(temporary_path, "GIF", save_all=True, append_images=others, duration=durations, loop=0)
