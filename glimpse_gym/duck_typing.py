"""The metaclass of protocols that describe users' objects."""

from typing import Protocol


class DynamicProtocolMeta(type(Protocol)):  # type: ignore[misc]
    """Makes `isinstance` look up a protocol's members with ordinary attribute access.

    The default check uses `inspect.getattr_static`, which misses members that `__getattr__` provides: those
    of a delegating wrapper, of a `torch.compile`d module and of `CompositePerceiver`.
    """

    def __instancecheck__(cls, instance: object) -> bool:
        if Protocol not in cls.__bases__:  # a class that implements a protocol by inheriting from it
            return super().__instancecheck__(instance)
        return all(hasattr(instance, name) for name in cls.__protocol_attrs__)
