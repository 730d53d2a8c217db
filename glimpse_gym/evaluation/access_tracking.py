"""Tracks which keys of its observations an agent or a perceiver reads."""

from collections.abc import Iterator
from typing import Any


class AccessTrackingDict(dict):
    """An observation that adds every key that is read to the shared set `accessed_keys`."""

    def __init__(self, entries: dict[str, Any], accessed_keys: set[str]) -> None:
        super().__init__(entries)
        self.accessed_keys = accessed_keys

    def __getitem__(self, key: str) -> Any:
        self.accessed_keys.add(key)
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[str]:
        # Overriding this makes `dict(observation)` and `{**observation}` go through `__getitem__`.
        return super().__iter__()

    def __getattribute__(self, name: str) -> Any:
        if name in ("items", "values", "copy", "popitem", "__reduce_ex__"):  # these can expose any value
            self.accessed_keys.update(self)
        return super().__getattribute__(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def get(self, key: str, *default: Any) -> Any:
        self.accessed_keys.add(key)
        return super().get(key, *default)

    def pop(self, key: str, *default: Any) -> Any:
        self.accessed_keys.add(key)
        return super().pop(key, *default)
