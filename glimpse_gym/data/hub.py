"""Loading of pretrained models from the Hugging Face hub or a directory, with errors that name the cause."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from glimpse_gym.errors import GlimpseError

STORAGE_ERRNOS = (errno.EACCES, errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.ENOTDIR)


def load_from_hub(name: str, class_name: str, fallback_hint: str, **options: Any) -> Any:
    """Return `transformers.<class_name>.from_pretrained(name)`. Weights are read only as safetensors.

    Code in the model's repository is never run.

    Args:
        name: A hub id or a local directory.
        fallback_hint: Appended to the error if `transformers` is missing, to say how to do without it.
        **options: Passed to `from_pretrained` of a model.
    """
    try:
        import transformers
    except ImportError:
        raise GlimpseError(
            f"The pretrained {name} needs: pip install transformers. {fallback_hint}"
        ) from None
    cls = getattr(transformers, class_name)
    path = Path(name).expanduser()
    if path.is_file():
        raise GlimpseError(f"The pretrained model {name} is a file. Pass the directory that contains it.")
    location = str(path) if path.is_dir() else name
    with explain_load_errors(name):
        if not issubclass(cls, transformers.PreTrainedModel):
            return cls.from_pretrained(location, trust_remote_code=False)
        model, report = cls.from_pretrained(
            location, use_safetensors=True, output_loading_info=True, **options
        )
    # transformers would leave these weights random, as it does for a masked autoencoder with no decoder.
    if missing := sorted(report["missing_keys"]):
        submodules = ", ".join(sorted({key.partition(".")[0] for key in missing}))
        raise GlimpseError(
            f"The pretrained model {name} is not a complete {class_name}: it lacks {len(missing)} weights "
            f"of {submodules}, such as {missing[0]}."
        )
    return model


@contextmanager
def explain_load_errors(name: str) -> Iterator[None]:
    """Convert an error of timm or transformers in loading the model `name` to a `GlimpseError`."""
    try:
        yield
    except GlimpseError:
        raise
    except Exception as error:  # the libraries raise many types for a missing or corrupt file
        raise GlimpseError(f"Cannot load the pretrained model {name}: {_describe_cause(error)}.") from None


def _describe_cause(error: BaseException) -> str:
    from huggingface_hub import constants, errors

    # The libraries wrap the hub's specific errors in generic ones.
    chain = [error]
    while (inner := chain[-1].__cause__ or chain[-1].__context__) and inner not in chain:
        chain.append(inner)
    descriptions = {
        errors.HFValidationError: "there is no such directory, and the name is not a valid hub id",
        errors.GatedRepoError: "it is gated. Accept its terms on the Hugging Face hub, and run hf auth login",
        errors.RepositoryNotFoundError: "there is no such directory, and no such public model on the hub",
        errors.RevisionNotFoundError: "its repository on the hub has no such revision",
    }
    for error_type, description in descriptions.items():
        if any(isinstance(cause, error_type) for cause in chain):
            return description
    for cause in chain:
        if isinstance(cause, OSError) and cause.errno in STORAGE_ERRNOS:
            location = cause.filename or constants.HF_HUB_CACHE
            return (
                f"cannot use {location} ({cause.strerror}). HF_HOME sets the directory of downloaded models"
            )
    if any(isinstance(cause, errors.LocalEntryNotFoundError) for cause in chain):
        statuses = [cause.response.status_code for cause in chain if isinstance(cause, errors.HfHubHTTPError)]
        outcome = (
            f"answered with HTTP {statuses[0]}" if statuses else "is unreachable or HF_HUB_OFFLINE is set"
        )
        return f"it is neither a directory nor in the Hugging Face cache, and the hub {outcome}"
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
