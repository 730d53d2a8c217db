"""Writes a page and a picture for each environment, from its docstring: python docs/generate.py"""

import ast
import dataclasses
import inspect
import itertools
from pathlib import Path

import gymnasium as gym
from PIL import Image

from glimpse_gym.data.catalog import CATALOG
from glimpse_gym.data.scanpath import cells

FOLDER = Path(__file__).parent / "environments"
DECIDED = {"dataset": "the built-in one", "root": "", "sensor": "by `scales`"}


def stem(env_id: str) -> str:
    return env_id.removeprefix("Glimpse").removesuffix("-v0").lower()


def meanings(settings: type) -> dict[str, str]:
    """Each argument's docstring, which only the source keeps."""
    found = {}
    for kind in reversed(settings.__mro__[:-1]):
        for field, text in itertools.pairwise(ast.parse(inspect.getsource(kind)).body[0].body):
            if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                found[field.target.id] = text.value.value
    return found


def page(env_id: str) -> str:
    env = gym.make(env_id).unwrapped
    world, (summary, _, sections) = env.world, inspect.getdoc(env.world).partition("## ")
    chosen = {"glimpse_size": world.sensor.size, "scales": world.sensor.scales, "glimpses": world.glimpses}
    chosen |= {"stride": world.grid.x.step, "reward": world.REWARD}
    shapes = ", ".join(f"`{name}` {space.shape}" for name, space in env.observation_space.items())
    lines = [
        f"<!-- Made by docs/generate.py from {type(world).__module__}. -->",
        f"# {env_id}\n",
        f"![An episode on {world.dataset.name}]({stem(env_id)}.png)\n",
        *(
            ["*The scanpath of a simulated observer. Brighter parts were seen more sharply.*\n"]
            * ("observers" in world.has)
        ),
        summary.rstrip() + "\n",
        "| | |\n|---|---|",
        f'| make | `gym.make("{env_id}")` |',
        f"| action space | `{env.action_space}` |",
        f"| observation | {shapes} |",
        f"| data sets | {', '.join(f'`{name}`' for name in world.DATASETS.named)}"
        + (", a folder |" if world.DATASETS.folder else " |"),
        f"\n## {sections}\n",
        f"## Arguments\nThe defaults are those of `{world.dataset.name}`. A named data set brings its own.\n",
        "| argument | default | meaning |\n|---|---|---|",
    ]
    for field in dataclasses.fields(world.settings):
        default = chosen.get(field.name, field.default)
        shown = DECIDED.get(field.name, "" if default is None else f"`{default!r}`")
        lines.append(f"| `{field.name}` | {shown} | {meanings(world.SETTINGS)[field.name]} |")
    return "\n".join([*lines, "| `render_mode` | | `rgb_array`. |", ""])


def picture(env_id: str) -> Image.Image:
    """Four random looks, or in gaze the scanpath of a simulated observer."""
    env = gym.make(env_id, render_mode="rgb_array").unwrapped
    env.reset(seed=1, options={"scene": 2})
    env.action_space.seed(3)
    actions = [env.action_space.sample() for _ in range(3)]
    if "observers" in env.world.has:
        item = env.world.data.items[2]
        path = max(item.scanpaths(), key=len)[:7]
        actions = zip(cells(path, item.size), (path[:, 2] // 50).clip(0, 39).astype(int), strict=True)
    for action in actions:
        env.step(action)
    return Image.fromarray(env.render()).quantize(256)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for env_id in CATALOG:
        (FOLDER / f"{stem(env_id)}.md").write_text(page(env_id), "utf-8")
        picture(env_id).save(FOLDER / f"{stem(env_id)}.png", optimize=True)
