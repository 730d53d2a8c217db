"""The default policies and perceivers of native scenes."""

from native_scenes import make_search_dataset

from glimpse_agents.experiments.plan import _list_default_policies, create_plan, create_world


def test_native_search_has_the_default_policies_and_no_perceiver(native_files):
    arguments = {"dataset": make_search_dataset(native_files[0]), "frame_size": "native", "sensor": "box"}
    world, reward = create_world("GlimpseSearch-v0", "cpu", arguments)
    assert _list_default_policies(world) == ["random", "coverage", "uncertainty", "ppo", "infogain", "oracle"]
    assert not create_plan(world, reward, ["uncertainty"], "auto", "quick", {}).perceivers
