import torch

from glimpse_agents.imaginative.backbones.base import Examples
from glimpse_agents.imaginative.train import POLICIES


def test_buffer_samples_policies_uniformly(build_components, make_batch):
    world, _, _, buffer = build_components("GlimpseImage-v0")
    for index, policy in enumerate(POLICIES):
        buffer._paths[policy] = world.positions[index].expand(len(world), world.glimpses, 2)
    examples = buffer.sample_examples(make_batch(5000), POLICIES, lambda examples, batch: examples)
    fractions = world.grid.nearest(examples.centres[0]).bincount() / 5000
    torch.testing.assert_close(fractions, torch.full((5,), 0.2), atol=0.02, rtol=0)


def test_egocentric_frame_matches_environment(build_components, start_batch):
    world, _, _, buffer = build_components("GlimpseViewGrid-v0", azimuth="hidden", glimpses=2)
    core, first, _ = start_batch(world, 12)
    second, _ = core.step(5 * torch.arange(12))
    examples = buffer._to_egocentric_frame(Examples(world.images, None, None, core.state.path))
    sequence = buffer.geometry.sense(examples.images, examples.centres)
    torch.testing.assert_close(examples.images / 255, core.get_truth().image)
    torch.testing.assert_close(sequence.glimpses, torch.stack([first["glimpse"], second["glimpse"]]))
    torch.testing.assert_close(world.frame.location(examples.centres[1]), second["location"])
