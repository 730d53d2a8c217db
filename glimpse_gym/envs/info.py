"""The `info` of all adapters, and its support in Gymnasium's `NumpyToTorch`."""

from contextlib import suppress
from types import ModuleType
from typing import Any, Self

import numpy as np
from gymnasium.error import DependencyNotInstalled


class Info(dict[str, Any]):
    """A dict whose text entries can be read by key, but are left out of iteration.

    TorchRL and `NumpyToTorch` convert every entry that they iterate over to a tensor, and TorchRL merges
    those with the observation, which has a `task` too.
    """

    def __init__(self, entries: Any = (), hidden_keys: tuple[str, ...] = ("task", "_task")) -> None:
        super().__init__(entries)
        self.hidden = {key: self.pop(key) for key in hidden_keys if dict.__contains__(self, key)}

    def __missing__(self, key: str) -> Any:
        return self.hidden[key]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or key in self.hidden

    def __repr__(self) -> str:
        return repr(self | self.hidden)

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(key, self.hidden.get(key, default))

    def copy(self) -> Self:
        return type(self)(self | self.hidden, tuple(self.hidden))


class ObjectArray(np.ndarray):
    """The observations in `final_obs`. Gymnasium's `NumpyToTorch` fails on other arrays of objects."""


with suppress(ImportError, DependencyNotInstalled):  # that wrapper needs array-api-compat
    from gymnasium.wrappers.array_conversion import array_conversion

    @array_conversion.register(ObjectArray)
    def _convert_elements(array: ObjectArray, xp: ModuleType, device: Any = None) -> np.ndarray:
        return np.fromiter((array_conversion(item, xp, device) for item in array), object).view(ObjectArray)

    @array_conversion.register(Info)
    def _convert_entries(info: Info, xp: ModuleType, device: Any = None) -> Info:
        return Info(array_conversion(dict(info), xp, device) | info.hidden, tuple(info.hidden))
