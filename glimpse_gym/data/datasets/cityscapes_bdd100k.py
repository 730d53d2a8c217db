"""The street scenes of Rangrej and Clark: Cityscapes and BDD100K for training, Cityscapes for evaluation."""

from pathlib import Path

from glimpse_gym.data.datasets import bdd100k, cityscapes
from glimpse_gym.data.readers import SegmentationSample


def list_samples(split: str, root: Path | None) -> list[SegmentationSample]:
    """List the samples of `split`. `root` contains both data sets, and only `train` includes BDD100K."""
    samples = cityscapes.list_samples(split, root)
    if split == "train":
        samples += bdd100k.list_samples("train", root) + bdd100k.list_samples("tuning", root)
    return samples


CITYSCAPES_BDD100K = cityscapes.make_driving_dataset(
    "cityscapes+bdd100k",
    list_samples,
    summary="The training frames of both, evaluated on Cityscapes",
    credit=f"{cityscapes.CITYSCAPES.credit}; {bdd100k.BDD100K.credit}",
    terms="Those of both data sets",
)
