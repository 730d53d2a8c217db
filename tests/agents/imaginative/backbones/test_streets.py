import torch

from glimpse_agents.imaginative.backbones.base import Examples


def test_augmentation_keeps_class_map_aligned_with_image(build_components, make_batch):
    world, _, model, _ = build_components("GlimpseStreet-v0")
    class_maps = world.class_maps[:8]
    marked_class = class_maps[0, 0, 0]
    images = (255 * (class_maps == marked_class).byte()).unsqueeze(1).expand(-1, 3, -1, -1)
    examples = Examples(images, None, class_maps, world.positions[None, :8])
    augmented = model.imagination.backbone.augment_examples(examples, make_batch(8))
    assert torch.equal(augmented.images[:, 0] > 0, augmented.class_maps == marked_class)
    assert not torch.equal(augmented.class_maps, class_maps)
