"""The column names and units of eye-tracker exports, and their detection in a header.

A role is what a column means to the reader, such as `x` or `subject`, whatever the vendor calls it.
"""

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from glimpse_gym.data.readers.gaze.config import GazeConfig, Origin
from glimpse_gym.data.readers.gaze.image_names import ImageNameIndex, normalise_name
from glimpse_gym.data.readers.tables.reader import TableReader, match_columns, split_unit
from glimpse_gym.errors import GlimpseError

NUMERIC_ROLES = ("x", "y", "duration")
REQUIRED_ROLES = ("image", "subject", *NUMERIC_ROLES)
OPTIONAL_ROLES = ("question", "answer", "target", "correct", "split")
_ID_SUFFIX = "(index|idx|id|number|num|no|nr)"

COLUMN_PATTERNS = {
    "image": "image (presented)?medianame (presented)?stimulus(name)? (image|img|picture)(name|file)?",
    "subject": f"subject (participant|subject|subj|observer)(name|{_ID_SUFFIX})? recordingsessionlabel "
    "datafile recording(id|name)",
    "x": "x currentfixx fixationpointx fix(ation)?x fpogx normposx",
    "y": "y currentfixy fixationpointy fix(ation)?y fpogy normposy",
    "duration": "duration (currentfix|gazeevent|eyemovementevent)duration (fix(ation)?)?dur(ation)? fpogd",
    "index": f"(current)?fix(ation)?({_ID_SUFFIX}|order) eyemovementtypeindex fpogid",
    # These may be the order of the fixations, but may also mean something else.
    "order": "(currentfix|fix|fixation|t)?(start|onset)(time|timestamp)? (recording)?time(stamp)? "
    f"fix(ation)?|order|step|seq(uence)? {_ID_SUFFIX}|row|n|i (unnamed0)?",
    "trial": f"(trial|session|block|run|viewing|repeat|repetition)(label|{_ID_SUFFIX})? recording(id|name) "
    "studiotestname sectionid mediaid",
    "event": "gazeeventtype eyemovementtype event(type)?|type|category",
    "valid": "fpogv fixationdetected(onsurface|inreferenceimage) fixationstatus on(surf|srf)",
    "eye": "eye(used)?",
    # Tobii exports the size of the media and its position on the screen.
    "width": "(original)?mediawidth",
    "height": "(original)?mediaheight",
    "left": "presentedmediapositionx mediaposx",
    "top": "presentedmediapositiony mediaposy",
    "shown width": "(presented)?mediawidth",
    "shown height": "(presented)?mediaheight",
    "screen width": "recordingresolutionwidth",
    "screen height": "recordingresolutionheight",
}
"""Each role's space-separated regular expressions, by priority, for the name from `parse_column_name`."""
PREDICTION_COLUMN_PATTERNS = COLUMN_PATTERNS | {
    "trial": f"{COLUMN_PATTERNS['trial']} (sample|scanpath|prediction|seed){_ID_SUFFIX}?",
    "target": "target task",
}


class PositionUnit(NamedTuple):
    """The unit of x and y. `frame` is what they are relative to, if the file specifies it."""

    is_fraction: bool = False
    frame: Literal["image", "screen", ""] = ""
    origin: Origin = "top-left"


# If a table has positions in several units, the earliest entry is used.
POSITION_UNITS = {
    "mcsnorm": PositionUnit(True, "image"),
    **dict.fromkeys(("normalized", "normalised"), PositionUnit(True)),  # a surface may be a whole screen
    "mcspx": PositionUnit(False, "image"),
    **dict.fromkeys(("px", "pix", "pixel", "pixels", ""), PositionUnit()),
    **dict.fromkeys(("dacspx", "adcspx"), PositionUnit(False, "screen")),
    **dict.fromkeys(("norm", "fraction"), PositionUnit(True)),
    "fractionofthescreen": PositionUnit(True, "screen"),
}
MS_PER_UNIT = {
    **dict.fromkeys(("ms", "msec", "milliseconds", ""), 1.0),
    **dict.fromkeys(("s", "sec", "seconds"), 1000.0),
    **dict.fromkeys(("us", "\N{GREEK SMALL LETTER MU}s", "microseconds"), 0.001),
}
IMPLIED_UNITS = {
    **dict.fromkeys(("fpogx", "fpogy"), "fractionofthescreen"),
    **dict.fromkeys(("fixationpointx", "fixationpointy", "currentfixx", "currentfixy"), "dacspx"),
    **dict.fromkeys(("normposx", "normposy"), "norm"),
    "fpogd": "s",
}
_UNIT_SUFFIX = re.compile(rf"(.+)[ _.]({'|'.join(filter(None, [*POSITION_UNITS, *MS_PER_UNIT]))})")


@lru_cache(maxsize=4096)
def parse_column_name(cell: str) -> tuple[str, str]:
    """Return the name and the unit of a header cell, each reduced to its letters and digits."""
    name, unit = split_unit(cell)
    if not unit and (match := _UNIT_SUFFIX.fullmatch(name)):
        name, unit = match.groups()
    name, unit = (re.sub(r"[\W_]", "", text) for text in (name, unit))
    return name, unit or IMPLIED_UNITS.get(name, "")


def match_role(
    header: Sequence[str], role: str, config: GazeConfig, patterns: Mapping[str, str]
) -> list[int]:
    """Return the indices of the candidate columns for `role`, best first."""
    if (configured_name := dict[str, str](config.columns.items()).get(role)) is not None:
        return _match_name(header, configured_name)
    if role not in patterns:
        return match_columns(header, role)
    units = list(MS_PER_UNIT if role == "duration" else POSITION_UNITS)

    def rank_column(index: int) -> tuple[bool, int]:
        unit = parse_column_name(header[index])[1]
        return split_unit(header[index])[0] != role, units.index(unit) if unit in units else len(units)

    names = [parse_column_name(cell)[0] for cell in header]
    # Spreadsheets leave unnamed columns on the right. Only the first column can be an unnamed row index.
    eligible = [index for index, name in enumerate(names) if name or index == 0]
    return [
        index
        for pattern in map(re.compile, patterns[role].split())
        for index in sorted((index for index in eligible if pattern.fullmatch(names[index])), key=rank_column)
    ]


def assign_roles(
    table: TableReader, image_names: ImageNameIndex, config: GazeConfig, patterns: Mapping[str, str]
) -> dict[str, int]:
    """Return the column index of each role that `table` has.

    Each trial column has the key `trial <index>`, and each column of `config.where` the key `where <name>`.
    """
    for name in filter(None, (*config.columns.values(), *config.where)):
        if not _match_name(table.header, name):
            raise table.make_missing_column_error(f"{name!r}, which gaze.toml specifies")
    for role in set(REQUIRED_ROLES + OPTIONAL_ROLES).difference(config.columns):
        table.find_column(role)  # raises for a duplicate name
    candidates = {
        role: match_role(table.header, role, config, patterns) for role in (*patterns, *OPTIONAL_ROLES)
    }
    if config.picture:
        candidates["image"] = []
    elif "image" not in config.columns and table.find_column("image") is None:
        by_content = [
            index
            for index in _find_image_columns(table, image_names)
            if index not in candidates["subject"][:1]
        ]
        by_name = candidates["image"]
        if not by_name and len(by_content) > 1:
            best_indices = {role: indices[0] for role, indices in candidates.items() if indices}
            raise make_missing_roles_error(table, best_indices, ["image"])
        candidates["image"] = [index for index in by_name if index in by_content] or by_name or by_content
    if candidates["index"]:
        candidates["order"] = []

    required_indices = {index for role in REQUIRED_ROLES for index in candidates[role][:1]}
    return {
        **{
            role: indices[0]
            for role, indices in candidates.items()
            if indices and role != "trial" and (role in REQUIRED_ROLES or indices[0] not in required_indices)
        },
        **{f"trial {index}": index for index in candidates["trial"] if index not in required_indices},
        **{f"where {name}": _match_name(table.header, name)[0] for name in config.where},
    }


def make_missing_roles_error(
    table: TableReader, column_indices: Mapping[str, int], missing_roles: Sequence[str]
) -> GlimpseError:
    """Return an error with a `gaze.toml` template, which is one line because every message is."""
    names = {
        role: "?" if role in missing_roles else table.header[column_indices[role]].strip()
        for role in REQUIRED_ROLES
        if role in column_indices or role in missing_roles
    }
    entries = ", ".join(f"{role} = {json.dumps(name, ensure_ascii=False)}" for role, name in names.items())
    image_hint = ' (or, if all rows are for one image, set picture = "its name")'
    return table.make_missing_column_error(
        " or ".join(missing_roles),
        f" Complete this template{image_hint if 'image' in missing_roles else ''} and save it as gaze.toml: "
        f"columns = {{ {entries} }}",
    )


def _match_name(header: Sequence[str], name: str) -> list[int]:
    """Return the indices of the columns called `name`, ignoring their units if none matches in full."""
    expected = normalise_name(name)
    matches = [index for index, cell in enumerate(header) if name and normalise_name(cell) == expected]
    return matches or [index for index, cell in enumerate(header) if name and split_unit(cell)[0] == expected]


def _find_image_columns(table: TableReader, image_names: ImageNameIndex) -> list[int]:
    """Return the indices of the columns that contain an image name in their first 2,000 rows."""
    columns = zip(*(row for _, row in itertools.islice(table.iter_rows(), 2000)), strict=True)
    return [
        index
        for index, cells in enumerate(columns)
        if any(image_names.is_image_name(cell.strip()) for cell in set(cells))
    ]
