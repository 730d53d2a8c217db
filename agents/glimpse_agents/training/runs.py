"""A run directory: `config.json`, a checkpoint during training, and the weights afterwards."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from glimpse_gym import GlimpseError, World, distributed, migrations
from glimpse_gym.data import compute_digest
from glimpse_gym.files import atomic, read_record, write_json
from glimpse_gym.validation import to_json, validate_settings

SCENE_KEYS_ENTRY = "__scenes__"
"""The entry of `weights.safetensors` that holds `Run.keys`."""


@dataclass
class Run:
    """A run directory. A trainer stores its weights in it, and reads its settings and weights back."""

    folder: Path
    config: dict[str, Any]
    """The content of `config.json`: `format`, `agent`, `seed`, `environment`, `data`, `settings` and more."""
    tensorboard: bool = False
    checkpoint_seconds: float = 20.0
    keys: np.ndarray | None = None
    """(2, scenes) the image keys and scene keys of the training split, which `finish` stores."""
    requested_stages: Collection[str] | None = None
    """The names of the stages that `fit` trains, or None for all."""
    prerequisite: Any = None
    """During training, the frozen model of the trainer that `Trainer.prerequisite` returned."""
    variants: Sequence[World] = ()
    """During training, the worlds that the run must serve equally. There are several only in a sweep."""

    @classmethod
    def open(cls, folder: str | Path) -> Run:
        """Return the finished run in `folder`."""
        if not Path(folder, "config.json").is_file():
            raise GlimpseError(f"{folder} is not a run directory: it has no config.json.")
        run = cls(Path(folder), read_config(Path(folder)))
        if not run.finished:
            raise GlimpseError(f"The training in {folder} has not finished. Repeat its command to resume it.")
        return run

    @classmethod
    @contextmanager
    def claim(cls, folder: str | Path, config: Mapping[str, Any]) -> Iterator[Run]:
        """Lock `folder` for training. It must be empty, or contain a run whose config equals `config`."""
        run = cls(Path(folder), json.loads(to_json({"format": migrations.RUN_FORMAT, **config})))
        run._validate_directory()
        distributed.barrier()
        with nullcontext() if distributed.get_rank() else lock_directory(run.folder):
            if not distributed.get_rank():
                run._validate_directory()  # another command may have written before the lock was acquired
                if not run.finished:
                    write_json(run.folder / "config.json", run.config)
            distributed.barrier()
            yield run

    def _validate_directory(self) -> None:
        config_path, paths = self.folder / "config.json", list_other_paths(self.folder)
        if config_path not in paths:
            require_empty(self.folder, paths, "config.json")
            return
        stored = read_config(self.folder)
        # A command that fails before its first checkpoint leaves only its config, which may be overwritten.
        if paths == [config_path] and stored.keys() == self.config.keys():
            return
        for name, value in self.config.get("depends", {}).items():
            stored_value = stored.get("depends", {}).get(name)
            if stored_value != value and any(map(migrations.is_unverifiable, (stored_value, value))):
                raise GlimpseError(
                    f"Cannot verify that the run in {self.folder} was trained with this {name}: an earlier "
                    "version did not record its source, or the source is unavailable (passed to exec, or "
                    f"edited after import). To score the run, pass {self.folder} as a policy or to "
                    "load_agent. To train again, delete it or pass a different `out`."
                )
        # The path of the trainer's file does not affect training.
        if differences := describe_differences(stored | {"trainer": None}, self.config | {"trainer": None}):
            raise GlimpseError(
                f"{self.folder} contains a different run ({differences}). To score it, pass {self.folder} as "
                "a policy. To train again, delete it or pass a different `out`."
            )

    @property
    def seed(self) -> int:
        """The training seed."""
        return self.config["seed"]

    @property
    def finished(self) -> bool:
        return self._weights_path.exists()

    def list_missing_stages(self, names: Collection[str] | None = None) -> list[str]:
        """Return those of the stages `names`, by default all, that `fit` skipped in this finished run."""
        skipped = _load_tensors(self._weights_path)[1].get("skipped", [])
        return [name for name in skipped if names is None or name in names]

    @property
    def _weights_path(self) -> Path:
        return self.folder / "weights.safetensors"

    def settings[T](self, kind: type[T]) -> T:
        """Return the stored settings as an instance of the flat dataclass `kind`."""
        return kind(**validate_settings(kind, self.config["settings"], f"the run in {self.folder}"))

    def weights(self) -> dict[str, Tensor]:
        """Return the tensors that `finish` stored, on the CPU."""
        return {
            name: tensor
            for name, tensor in _load_tensors(self._weights_path)[0].items()
            if name != SCENE_KEYS_ENTRY
        }

    def restore[Module: torch.nn.Module](
        self, make: Callable[[], Module], device: torch.device | str
    ) -> Module:
        """Return the model that `make` builds, with the stored weights, frozen and on `device`."""
        with torch.random.fork_rng(devices=[]):  # initialising the model must not advance the generator
            model = make()
        weights = self.weights()
        expected, stored = (
            {n: tuple(t.shape) for n, t in state.items()} for state in (model.state_dict(), weights)
        )
        for name in sorted(expected.keys() | stored.keys()):
            if expected.get(name) != stored.get(name):
                raise GlimpseError(
                    f"The weights in {self.folder} do not fit these settings: {name} must have the shape "
                    f"{expected.get(name)}, got {stored.get(name)}."
                )
        model.load_state_dict(weights)
        return model.to(device).eval().requires_grad_(False)

    def scene_keys(self) -> np.ndarray | None:
        """Return the `keys` that `finish` stored, or None if there were none."""
        keys = _load_tensors(self._weights_path)[0].get(SCENE_KEYS_ENTRY)
        return None if keys is None else keys.numpy().view(np.uint64)

    def finish(self, weights: Mapping[str, Tensor], skipped_stages: Sequence[str] = ()) -> None:
        """Store the final weights, which marks the run as finished. `fit` passes `skipped_stages`."""
        if not distributed.get_rank():
            keys = {} if self.keys is None else {SCENE_KEYS_ENTRY: torch.from_numpy(self.keys.view(np.int64))}
            _save_tensors(
                self._weights_path,
                {**weights, **keys},
                {"skipped": list(skipped_stages)} if skipped_stages else {},
            )
            (self.folder / "checkpoint.safetensors").unlink(missing_ok=True)

    def checkpoint(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Return the last checkpoint's tensors and progress, or two empty dicts if there is none."""
        path = self.folder / "checkpoint.safetensors"
        return _load_tensors(path) if path.exists() else ({}, {})

    def save_checkpoint(self, tensors: Mapping[str, Tensor], progress: dict[str, Any]) -> None:
        """Store the state that is needed to resume. The values of `progress` must be JSON values."""
        if not distributed.get_rank():
            _save_tensors(self.folder / "checkpoint.safetensors", tensors, progress)


def list_other_paths(directory: Path) -> list[Path]:
    """Return the sorted paths in `directory`, except hidden ones, runs and `seed-N` directories of runs."""
    if directory.is_file():
        raise GlimpseError(f"Expected a directory, got the file {directory}.")
    return sorted(
        path
        for path in directory.glob("[!.]*")
        if not any(path.glob("*/config.json" if path.match("seed-*") else "config.json"))
    )


def require_empty(directory: Path, unrelated_paths: list[Path], marker_name: str) -> None:
    """Reject an output directory that contains `unrelated_paths` and lacks the file `marker_name`."""
    if unrelated_paths:
        raise GlimpseError(
            f"Output directory {directory} is not empty (contains {unrelated_paths[0].name}) and has no "
            f"{marker_name}. Pass a different `out`."
        )


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` against other commands, and delete the temporary files that a killed one left."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / ".lock").acquire(blocking=False)
    except Timeout:
        raise GlimpseError(f"Another process has locked {directory}.") from None
    with lock:
        for temporary_path in directory.glob(".partial-*"):
            temporary_path.unlink()
        yield


def describe_differences(stored: Mapping[str, Any], current: Mapping[str, Any]) -> str:
    """Describe up to two differences between configs. Return an empty string if they are equal."""
    differences = []
    for name in dict(current) | dict(stored):
        old, new = stored.get(name), current.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            differences.append(describe_differences(old, new))
        elif old != new:
            is_opaque = name == "answers" or migrations.is_hash(old) or migrations.is_hash(new)
            differences.append(f"the {name} changed" if is_opaque else f"{name} was {old!r}, got {new!r}")
    return "; ".join([difference for difference in differences if difference][:2])


def read_config(directory: Path) -> dict[str, Any]:
    """Return the `config.json` in `directory`, in the current format."""
    weight_names = (name for path in directory.glob("[!.]*.safetensors") for name in _load_tensors(path)[0])
    return migrations.migrate_config(
        read_record(directory / "config.json", migrations.RUN_FORMAT), weight_names
    )


def _save_tensors(path: Path, tensors: Mapping[str, Tensor], progress: dict[str, Any]) -> None:
    if nan_names := [name for name, tensor in tensors.items() if tensor.isnan().any()]:
        raise GlimpseError(
            f"{nan_names[0]} contains NaN. The last valid checkpoint is kept in {path.parent}."
        )
    copies = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    header = progress | {"format": migrations.WEIGHTS_FORMAT, "checksum": _compute_checksum(copies)}
    with atomic(path) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(copies, {"progress": json.dumps(header)}))


def _load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    # torch may report a KeyboardInterrupt as a ValueError, which must not be taken for corruption.
    try:
        with safetensors.safe_open(path, "pt") as file:
            progress = json.loads((file.metadata() or {}).get("progress", ""))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if "checksum" in progress and progress.pop("checksum") != _compute_checksum(tensors):
            raise safetensors.SafetensorError("checksum mismatch")
    except (safetensors.SafetensorError, OSError, json.JSONDecodeError) as error:
        raise GlimpseError(f"{path} is corrupt ({error}). Delete it to train again.") from None
    return migrations.migrate_weights(tensors, progress.pop("format", None)), progress


def _compute_checksum(tensors: Mapping[str, Tensor]) -> str:
    return compute_digest(*(tensors[name].reshape(-1).view(torch.uint8).numpy() for name in sorted(tensors)))
