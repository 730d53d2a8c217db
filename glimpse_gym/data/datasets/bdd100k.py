"""The 10k semantic segmentation frames of BDD100K."""

from functools import partial
from pathlib import Path

from glimpse_gym.data import VOID
from glimpse_gym.data.datasets.cityscapes import CLASSES, make_driving_dataset, select_samples
from glimpse_gym.data.datasets.sources import locate_dataset
from glimpse_gym.data.readers import SegmentationSample, list_images, pair_images_with_masks
from glimpse_gym.progress import console

CLASS_BY_MASK_ID = {index: index for index in (*range(len(CLASSES)), VOID)}  # masks already use train ids

# These images are stored rotated, and their masks are missing or do not match them.
EXCLUDED_STEMS = {
    *("3d581db5-2564fb7e", "52e3fd10-c205dec2", "781756b0-61e0a182"),
    *("78ac84ba-07bd30c2", "80a9e37d-e4548ac1", "9342e334-33d167eb"),
}


def _list_official_samples(official_split: str, root: Path | None) -> list[SegmentationSample]:
    directory = locate_dataset(
        "BDD100K",
        root,
        _find_data_directories,
        "Download bdd100k_images_10k.zip and bdd100k_seg_maps.zip from https://bdd-data.berkeley.edu, and "
        "extract them into one directory, as 10k/<split>/*.jpg and labels/<split>/*_train_id.png.",
    )
    image_directory, mask_directory = _find_data_directories(directory) or (directory, directory)
    masks = {
        path.stem.removesuffix("_train_id"): path for path in list_images(mask_directory / official_split)
    }
    images = [
        path for path in list_images(image_directory / official_split) if path.stem not in EXCLUDED_STEMS
    ]
    if unlabelled := [path for path in images if path.stem not in masks]:  # some releases have a few
        console.print(
            f"BDD100K: skipped {len(unlabelled)} images that have no mask, such as {unlabelled[0]}."
        )
    return pair_images_with_masks(
        (path for path in images if path.stem in masks),
        lambda image: masks[image.stem],
        CLASS_BY_MASK_ID,
        lambda image: image.stem.partition("-")[0],  # the stem is <ride>-<video>
    )


def _find_data_directories(directory: Path) -> tuple[Path, Path] | None:
    """Return the parent directories of the image splits and the mask splits, which may be separate trees."""
    bases = [directory, *sorted(directory.glob("*/")), directory / "bdd100k/seg"]
    for base in bases:
        if (base / "labels/sem_seg/masks").is_dir():
            mask_directory = base / "labels/sem_seg/masks"
        elif any((base / "labels").glob("*/*_train_id.png")):
            mask_directory = base / "labels"
        else:
            continue
        fallbacks = (other / name for other in bases for name in ("images/10k", "10k"))
        for image_directory in (base / "images/10k", base / "10k", base / "images", *fallbacks):
            if (image_directory / "train").is_dir() or (image_directory / "val").is_dir():
                return image_directory, mask_directory
    return None


list_samples = partial(select_samples, _list_official_samples)
BDD100K = make_driving_dataset(
    "bdd100k",
    list_samples,
    summary="320x640 dashboard-camera frames, with the 19 classes of Cityscapes",
    credit="F. Yu et al., CVPR 2020",
    terms="Needs registration; for education, research and not-for-profit use, with its copyright notice",
)
