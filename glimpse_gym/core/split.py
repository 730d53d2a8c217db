"""Loading the split that an environment's settings select."""

from contextlib import suppress
from functools import cached_property
from typing import Any

from glimpse_gym.core.settings import EnvSettings, FrameSize
from glimpse_gym.data import Dataset, GazeSet, Scenes, sample_scenes
from glimpse_gym.errors import GlimpseError


class Split:
    """One loaded split of `settings.dataset`, which must be a `container`, read at `frame_size`."""

    def __init__(
        self,
        env_id: str,
        settings: EnvSettings,
        container: type[Scenes | GazeSet],
        frame_size: FrameSize | None = None,
    ) -> None:
        data = settings.dataset.load(settings.split, settings.root, frame_size)
        self._settings, self.full_size = settings, len(data)
        self._frame_size = frame_size
        self.full_data: Any = data
        self.dataset: Dataset = settings.dataset.as_read(data)
        if not isinstance(data, container):
            raise GlimpseError(
                f"{env_id} needs a data set that yields {container.__name__}, but {self.dataset.name} yields "
                f"{type(data).__name__}."
            )
        self.data: Any = data if settings.scenes is None else sample_scenes(data, settings.scenes)

    def describe_source(self) -> dict[str, Any]:
        """Return the entries of `World.describe_data` that say where the scenes come from."""
        description: dict[str, Any] = {"split": self._settings.split, "credit": self.dataset.credit}
        if self._settings.scenes is not None:
            description["sampled_from"] = self.full_size
        if "all" in self.dataset.splits:  # the splits then share one directory, and are cheap to count
            description["splits"] = self._split_sizes
        return description

    @cached_property
    def _split_sizes(self) -> dict[str, int]:
        sizes = dict.fromkeys((split for split in self.dataset.splits if split != "all"), 0)
        for split in sizes:
            with suppress(GlimpseError):  # the split is empty
                sizes[split] = len(self.dataset.load(split, self._settings.root, self._frame_size))
        return sizes
