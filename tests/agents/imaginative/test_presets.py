from glimpse_agents.imaginative.presets import get_preset
from glimpse_gym.envs.world import make_world


def test_encoder_is_default_only_in_full_preset_for_labelled_photographs(make_photographs):
    images, labels = make_photographs(40)
    world = make_world(
        "GlimpseImage-v0", dataset=(images, labels), sensor="zoom", glimpses=3, first_glimpse="widest"
    )
    assert [name for name in ("quick", "full", "paper") if get_preset(name, world).encoder] == ["full"]
    assert not get_preset("full", world.changed(dataset=images)).encoder


def test_no_preset_selects_the_non_commercial_inpainter(make_photographs):
    world = make_world("GlimpseImage-v0", dataset=make_photographs(224))
    assert not any(get_preset(name, world).inpainter for name in ("quick", "full", "paper"))
