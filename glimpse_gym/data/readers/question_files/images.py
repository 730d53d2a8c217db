"""Locate the image of a question's record: a file that it names, or the bytes that it holds."""

import base64
import hashlib
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from pathlib import Path

from glimpse_gym.data import DIGEST_LENGTH, ImageSource, gaze_folder
from glimpse_gym.data.readers import (
    EmbeddedImage,
    compute_image_keys,
    get_relative_name,
    list_images,
    read_image_size,
)
from glimpse_gym.data.readers.gaze.image_names import ImageNameIndex
from glimpse_gym.data.readers.question_files.fields import parse_list, require_field
from glimpse_gym.data.readers.question_files.files import Record
from glimpse_gym.errors import GlimpseError

# A data URL, or text that starts with the signature of one of `EMBEDDED_FORMATS` in base64.
_BASE64_START = re.compile(r"\s*(data:image/[^,]*,|(?=(/9j/|iVBOR|R0lGOD|UklGR|Qk|SUkq|TU0A)[\w+/]{40}))")


class QuestionImages:
    """Resolves the images of `records`. Files are in `directory/images`, or else anywhere in `directory`.

    Attributes:
        sources: The images that have been resolved so far, by name.
        sizes: Their (width, height).
    """

    def __init__(self, directory: Path, records: Sequence[Record]) -> None:
        self._directory = directory
        self._image_directory = gaze_folder.find_child(directory, "images") or directory
        self._names_by_value: dict[str, str] = {}
        # VLMEvalKit stores a repeated image once, and gives the `index` of that row in the other rows.
        self._records_by_index = {
            str(record.fields["index"]): record
            for record in records
            if "index" in record.fields
            and isinstance(image := record.fields.get("image"), str)
            and _BASE64_START.match(image)
        }
        self.sources: dict[str, ImageSource] = {}
        self.sizes: dict[str, tuple[int, int]] = {}

    def resolve_name(self, record: Record) -> str:
        """Return the name of the image of `record`, and add it to `sources` and `sizes`."""
        value = require_field(record, "image")
        if (values := parse_list(value)) is not None:
            if len(values) != 1:
                raise GlimpseError(f"{record.context}: a question must have one image, got {len(values)}.")
            value = values[0]
        if isinstance(value, dict):  # as the `datasets` library stores an image
            value = value.get("bytes") or value.get("path")
        if isinstance(value, bytes):
            return self._add_bytes(value, record.context)
        if isinstance(value, Path):
            return self._add_file(get_relative_name(value, self._directory), value)
        text = str(value).strip().removesuffix(".0")  # pandas saves ids as floats if the column has a blank
        if text in self._records_by_index:
            return self.resolve_name(self._records_by_index[text])
        if text not in self._names_by_value:
            self._names_by_value[text] = self._resolve_text(text, record.context)
        return self._names_by_value[text]

    def compute_keys(self, names: Iterable[str]) -> dict[str, Hashable]:
        """Map each of `names` to a key that is equal for duplicates. Embedded ones already share a name."""
        sources = {name: self.sources[name] for name in sorted(names)}
        files = {name: source for name, source in sources.items() if isinstance(source, Path)}
        return {**sources, **(compute_image_keys(files) if files else {})}

    def _resolve_text(self, text: str, context: str) -> str:
        if match := _BASE64_START.match(text):
            try:
                return self._add_bytes(base64.b64decode(text[match.end() :] + "=="), context)
            except ValueError as error:
                raise GlimpseError(f"{context}: the image is not valid base64: {error}.") from None
        name = text if text in self._files else self._name_index.resolve_name(text, context)
        if name is None and text.isdecimal() and (names := self._names_by_number.get(text.lstrip("0"))):
            if len(names) > 1:
                raise GlimpseError(f"{context}: {text!r} is ambiguous. It may be {names[0]} or {names[1]}.")
            name = names[0]
        if name is None:
            raise GlimpseError(f"{context}: there is no image {text[:200]!r} in {self._image_directory}.")
        return self._add_file(name, self._files[name])

    def _add_file(self, name: str, file: Path) -> str:
        if name not in self.sources:
            self.sources[name], self.sizes[name] = file, read_image_size(file)
        return name

    def _add_bytes(self, data: bytes, context: str) -> str:
        name = hashlib.sha256(data).hexdigest()[:DIGEST_LENGTH]
        if name not in self.sources:
            self.sources[name] = image = EmbeddedImage(name, data, context)
            self.sizes[name] = image.read_size()
        return name

    @cached_property
    def _files(self) -> dict[str, Path]:
        directory = self._image_directory
        return {get_relative_name(file, directory): file for file in list_images(directory)}

    @cached_property
    def _name_index(self) -> ImageNameIndex:
        return ImageNameIndex(self._files)

    @cached_property
    def _names_by_number(self) -> dict[str, list[str]]:
        """COCO's files end with their zero-padded id, as in `COCO_val2014_000000000042.jpg`."""
        names = defaultdict(list)
        for name in self._files:
            if match := re.search(r"(\d+)\.\w+$", name):
                names[match[1].lstrip("0")].append(name)
        return names
