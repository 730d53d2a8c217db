"""`ToolEnv`, with boxes in each coordinate convention."""

import inspect
import re

import numpy as np
import pytest
from native_scenes import make_search_dataset
from PIL import Image, ImageOps
from stripe_questions import ARGUMENTS, find_patch, read_stripes
from support import FREE_VIEW, SEARCH, VQA

from glimpse_gym import GlimpseError, ToolEnv


@pytest.fixture
def make_env(stripe_directory):
    return lambda **arguments: ToolEnv(VQA, dataset=stripe_directory, **ARGUMENTS | arguments)


@pytest.mark.parametrize("scene", [0, 1])
@pytest.mark.parametrize(
    ("coordinates", "extents"), [("pixels", None), ("unit", (1, 1)), ("thousand", (1000, 1000))]
)
def test_zoom_equals_pillow_in_each_convention(make_env, stripe_directory, scene, coordinates, extents):
    env, source = make_env(coordinates=coordinates), Image.open(stripe_directory / f"{scene}.png")
    overview, prompt = env.reset(scene=scene)
    extents = extents or overview["image"].size
    assert overview["image"].size == ImageOps.contain(source, (96, 96)).size
    assert (
        prompt["text"].startswith(f"How do the stripes of patch {scene}") and str(extents) in prompt["text"]
    )
    fractions = np.array([0.1, 0.2, 0.75, 0.6])
    crop, _ = env.image_zoom_in_tool((fractions * np.tile(extents, 2)).tolist())
    box = np.rint(fractions * np.tile(source.size, 2)).tolist()
    np.testing.assert_allclose(
        crop["image"], np.array(ImageOps.contain(source.crop(box), (96, 96)), int), atol=2
    )
    assert env.boxes == [[0, 0, *source.size], box]
    assert (env.glimpse_count, env.pixel_count) == (
        1,
        np.prod(overview["image"].size) + np.prod(crop["image"].size),
    )


def test_a_zoom_can_refer_to_an_earlier_zoom(make_env):
    env = make_env(coordinates="unit")
    env.reset(scene=0)
    env.image_zoom_in_tool("[0.5, 0.2, 1.1, 0.6]")
    env.image_zoom_in_tool([0, 0.5, 0.5, 1], img_idx=1)
    assert env.boxes[1:] == [[450, 100, 900, 300], [450, 200, 675, 300]]


def test_reward_adds_the_answer_the_evidence_and_the_cost(make_env):
    env = make_env(reward={"answer": 1, "evidence_seen": 0.5}, glimpse_cost=0.125)
    for scene in range(4):
        overview = env.reset(scene=scene)[0]["image"]
        assert read_stripes(overview) is None and env.get_reward() == 0
        crop = env.image_zoom_in_tool(find_patch(overview))[0]["image"]
        assert env.get_reward() == 0.375
        env.submit_answer(f"{read_stripes(crop).title()}.")
        env.submit_answer("a second answer")
        assert env.get_reward() == 1.375
    env.reset(scene=0)
    env.submit_answer("horizontal")
    assert env.get_reward() == 0


@pytest.mark.parametrize(("arguments", "message"), [
    ({"bbox_2d": [1, 2, 3]}, "is not a list of four numbers"),
    ({"bbox_2d": None}, "is not a list of four numbers"),
    ({"bbox_2d": [0, 0, float("nan"), 5]}, "is not a list of four numbers"),
    ({"bbox_2d": [10, 10, 10, 20]}, "is empty"),
    ({"bbox_2d": [30, 10, 20, 20]}, "is empty"),
    ({"bbox_2d": [100, 100, 500, 700]}, r"is outside the image.*\(96, 53\)"),
    ({"bbox_2d": [0.1, 0.1, 0.5, 0.5]}, "looks like fractions"),
    ({"bbox_2d": [10, 10, 10.001, 20]}, "contains no whole pixel"),
    ({"bbox_2d": [1, 1, 9, 9], "img_idx": 1}, "img_idx must be from 0 to 0"),
])  # fmt: skip
def test_an_invalid_box_costs_a_turn_and_gets_a_message(make_env, arguments, message):
    env = make_env()
    env.reset(scene=0)
    [block] = env.image_zoom_in_tool(**arguments)
    assert re.search(message + ".* 1 zoom left", block["text"])
    assert env.image_zoom_in_tool([1, 1, 9, 9])[0]["type"] == "image"
    assert env.image_zoom_in_tool([1, 1, 9, 9])[0]["text"].startswith("No further zoom")
    assert (env.glimpse_count, env.invalid_call_count, env.remaining_turns) == (1, 2, 0)


def test_all_rollouts_of_a_group_get_the_same_scene(make_env):
    first = make_env()
    group, scenes = [first, ToolEnv(first.world), ToolEnv(first.world)], []
    for _ in range(12):
        for env in group:
            env.reset(prompt=[{"role": "user", "content": ""}], image=Image.new("L", (1, 1)))
        scenes.append({env.scene for env in group})
    assert all(len(group_scenes) == 1 for group_scenes in scenes) and len(set.union(*scenes)) > 3
    first.reset()
    assert len({env.reset(seed=5)[1]["text"] for env in group}) == 1


def test_only_the_two_tools_are_public_methods():
    names = {name for name, _ in inspect.getmembers(ToolEnv, inspect.isfunction) if not name.startswith("_")}
    assert names == {"reset", "get_reward", "image_zoom_in_tool", "submit_answer"}


def test_a_search_is_rewarded_for_seeing_its_target(native_files):
    env = ToolEnv(
        SEARCH, dataset=make_search_dataset(native_files[0]), glimpse_size=64, coordinates="thousand"
    )
    assert "zoom in on it: square" in env.reset(scene=0)[1]["text"]
    env.image_zoom_in_tool([500, 200, 900, 600])
    assert env.get_reward() == 0
    env.image_zoom_in_tool([670, 350, 730, 450])
    assert env.get_reward() == 1


def test_unsuitable_arguments_are_rejected(make_env, native_files):
    with pytest.raises(GlimpseError, match="sensor='box'"):
        make_env(sensor="retina")
    with pytest.raises(GlimpseError, match="thousand"):
        make_env(coordinates="thousands")
    with pytest.raises(GlimpseError, match="Call reset"):
        make_env().submit_answer("a")
    with pytest.raises(GlimpseError, match="questions with answers, or search targets"):
        ToolEnv(FREE_VIEW, dataset=make_search_dataset(native_files[0]))
