"""The features that scenes can have. Rewards, metrics and policies require features, never an id."""

from enum import StrEnum


class Feature(StrEnum):
    """A member of `World.has`. It equals its string value, so `"observers" in world.has` works too."""

    CLASSES = "classes"
    ANSWERS = "answers"
    CLASS_MAPS = "class maps"
    VIEWS = "views"
    BOXES = "boxes"
    ATTRIBUTES = "attributes"
    TARGETS = "targets"
    OBSERVERS = "observers"
