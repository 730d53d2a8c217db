"""Reading of MATLAB files."""

from pathlib import Path
from typing import Any

import numpy as np

from glimpse_gym.errors import GlimpseError


def read_mat(path: Path, *names: str) -> list[np.ndarray]:
    """Return the variables `names`, not squeezed, so that a single fixation is still an array."""
    from scipy.io import loadmat

    try:
        variables = loadmat(path, variable_names=names)
    except Exception as error:  # SciPy raises many exception types for a corrupt file
        raise GlimpseError(f"{path} is not a readable MATLAB file: {error}.") from None
    if missing := [name for name in names if name not in variables]:
        raise GlimpseError(f"{path} has no variable {missing[0]!r}.")
    return [variables[name] for name in names]


def read_struct_records(struct: np.ndarray, path: Path, *fields: str) -> list[Any]:
    """Return the elements of a struct array or a cell array of structs, each of which must have `fields`."""
    elements = struct.ravel()
    if elements.dtype == object:
        return [
            record for cell in elements for record in read_struct_records(np.asarray(cell), path, *fields)
        ]
    if missing := [field for field in fields if field not in (elements.dtype.names or ())]:
        raise GlimpseError(f"{path} has a record without the field {missing[0]!r}.")
    return list(elements)


def read_text_field(field: np.ndarray) -> str:
    """Return the text of a field that holds one string or one number."""
    return "".join(map(str, field.ravel().tolist()))
