"""Readers of user-supplied images, directories, arrays and tables, shared by the data sets."""

from glimpse_gym.data.readers.arrays.matlab import read_mat, read_struct_records, read_text_field
from glimpse_gym.data.readers.images.decoding import (
    MAX_PIXELS,
    SUFFIXES,
    convert_to_8bit,
    explain_decoding_errors,
    infer_white_level,
    list_images,
    open_image_file,
    read_high_depth_peak,
    read_image,
    read_image_header,
    read_image_size,
)
from glimpse_gym.data.readers.images.duplicates import compute_image_keys, resolve_duplicate_splits
from glimpse_gym.data.readers.images.embedded import EmbeddedImage
from glimpse_gym.data.readers.images.encoded_keys import compute_encoded_key
from glimpse_gym.data.readers.images.jpeg import is_jpeg_name
from glimpse_gym.data.readers.images.segmentation import (
    SegmentationSample,
    pair_images_with_masks,
    parse_drive_segment,
    read_segmentation_samples,
)
from glimpse_gym.data.readers.listing import get_normalised_parts, get_relative_name, is_hidden, list_files
from glimpse_gym.data.readers.parallel import run_in_threads
from glimpse_gym.data.readers.tables.records import (
    get_fields,
    label_records,
    parse_size_fields,
    read_json,
    read_text,
    require_object,
)

__all__ = [
    "MAX_PIXELS",
    "SUFFIXES",
    "EmbeddedImage",
    "SegmentationSample",
    "compute_encoded_key",
    "compute_image_keys",
    "convert_to_8bit",
    "explain_decoding_errors",
    "get_fields",
    "get_normalised_parts",
    "get_relative_name",
    "infer_white_level",
    "is_hidden",
    "is_jpeg_name",
    "label_records",
    "list_files",
    "list_images",
    "open_image_file",
    "pair_images_with_masks",
    "parse_drive_segment",
    "parse_size_fields",
    "read_high_depth_peak",
    "read_image",
    "read_image_header",
    "read_image_size",
    "read_json",
    "read_mat",
    "read_segmentation_samples",
    "read_struct_records",
    "read_text",
    "read_text_field",
    "require_object",
    "resolve_duplicate_splits",
    "run_in_threads",
]
