import torch

from glimpse_agents.imaginative.backbones.base import Examples


def test_readout_augmentation_moves_path_with_image(build_components, make_batch):
    backbone = build_components("GlimpseImage-v0").model.imagination.backbone
    images = torch.zeros(50, 1, 28, 28, dtype=torch.uint8)
    images[:, 0, 6:10, 18:22] = 255
    examples = Examples(images, None, None, torch.tensor([20, 8]).expand(1, 50, 2))
    augmented = backbone.augment_for_readout(examples, make_batch(50))
    x, y = augmented.centres[0].T
    assert (augmented.images[torch.arange(50), 0, y, x] > 200).all() and len(x.unique()) > 2
