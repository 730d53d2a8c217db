"""The modules, libraries and files that a model depends on, besides its own source and state."""

import ast
import dis
import hashlib
import importlib.metadata
import importlib.util
import inspect
import os
import re
import sys
import types
import zoneinfo
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub.constants import HF_HUB_CACHE

import glimpse_agents
import glimpse_gym
from glimpse_agents.experiments.user_modules import (
    LIBRARY_DIRECTORIES,
    ImportScope,
    is_built_in,
    is_user_module,
)
from glimpse_agents.training.dependencies import get_frozen_hashes
from glimpse_agents.training.identity import (
    compute_object_hash,
    compute_source_hash,
    is_user_function,
    iterate_objects,
    walk_code,
)
from glimpse_gym.data import compute_digest, get_cache_directory
from glimpse_gym.migrations import is_unverifiable

_PACKAGE_DIRECTORIES = [Path(package.__path__[0]) for package in (glimpse_gym, glimpse_agents)]
_SYSTEM_DIRECTORIES = ("/proc", "/sys", "/dev", *zoneinfo.TZPATH)
_CORE_LIBRARIES = ("torch", "numpy", "numba", "scipy", "gymnasium", "stable_baselines3", "timm")
_DYNAMIC_IMPORT_NAMES = {"import_module", "__import__", "resolve_name"}
_CREDENTIAL_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|PROXY", re.IGNORECASE)
_WEIGHT_SUFFIXES = ("safetensors", "onnx", "gguf", "pt", "pth", "bin", "h5", "npy", "npz", "parquet")
"""A model that names such a file depends on it. Native code may open it, which `OpenedFiles` cannot see."""

_ACTIVE_TRACKERS: list[OpenedFiles] = []
_IMPORTED_HASHES: dict[int, tuple[object, str]] = {}
"""The spec of each imported module of the user's, and the hash that its file had then, by the spec's id."""


@dataclass(frozen=True)
class Identity:
    """What is known about a model before it runs."""

    key: str
    """A hash of its source and state, and of the modules, libraries and weight files that those name."""
    is_verifiable: bool = True
    """False if its source or state cannot be read. The key is then unique."""
    has_user_code: bool = False
    importable_paths: frozenset[str] = frozenset()
    """The loaded modules that it may import by a computed name, which would open no file."""
    variable_names: frozenset[str] = frozenset()
    """The environment variables that it may read, except credentials."""


@cache
def compute_code_hash() -> str:
    """Return a hash of this package's source, and of the versions of the libraries that it computes with."""
    return compute_digest(
        [path.read_text("utf-8") for root in _PACKAGE_DIRECTORIES for path in sorted(root.rglob("*.py"))],
        [importlib.metadata.version(name) for name in (*_CORE_LIBRARIES, "pillow")],
    )


def identify_model(model: Any) -> Identity:
    """Return the identity of an agent, a perceiver or any other object. Call it before the object is used."""
    object_hash = compute_object_hash(model, get_frozen_hashes())
    if is_unverifiable(object_hash):
        return Identity(object_hash, is_verifiable=False)
    objects = list(iterate_objects(model))
    functions = [item for item in objects if inspect.isfunction(item) and is_user_function(item)]
    code_objects = [code for function in functions for code in walk_code(function.__code__)]
    source_paths = {Path(code.co_filename).absolute() for code in code_objects}
    source_paths = set(filter(os.path.isfile, source_paths))
    texts = [*objects, *(constant for code in code_objects for constant in code.co_consts)]
    weight_paths = _find_weight_files(texts, {Path(), *(path.parent for path in source_paths)})
    with ExitStack() as stack:
        for scope in (item for item in objects if isinstance(item, ImportScope)):
            stack.enter_context(scope)
        module_paths, libraries = _follow_imports(
            instruction.argval
            for code in code_objects
            for instruction in dis.get_instructions(code)
            if instruction.opname == "IMPORT_NAME"
        )
        is_dynamic = any(_DYNAMIC_IMPORT_NAMES.intersection(code.co_names) for code in code_objects)
        importable_paths = _list_loaded_modules().keys() - source_paths if is_dynamic else set()
    if functions:
        libraries |= set(_list_libraries(objects))
    key = compute_digest(
        object_hash,
        sorted(source_paths),  # code may read the files beside it
        sorted(compute_file_hashes(module_paths | weight_paths).values()),
        {name: _get_library_versions(name) for name in libraries.difference(_CORE_LIBRARIES, ["PIL"])},
    )
    return Identity(
        key,
        has_user_code=bool(functions),
        importable_paths=frozenset(map(str, importable_paths)),
        variable_names=_find_variable_names(code_objects, texts, module_paths),
    )


def compute_variable_hashes(names: Iterable[str]) -> dict[str, str]:
    """Return the hash of each environment variable in `names`, whether or not it is set."""
    return {name: compute_digest(os.environ.get(name)) for name in sorted(names)}


def compute_file_hashes(paths: Iterable[str | Path]) -> dict[str, str]:
    """Return the hash of each of `paths` that is a file. That of an imported module describes its code."""
    files = list(filter(os.path.isfile, paths))
    modules = _list_loaded_modules() if files else {}
    hashes = {}
    for path in map(Path, files):
        with path.open("rb") as file:
            if path.suffix == ".py":
                value = compute_source_hash(file.read())
            else:
                value = hashlib.file_digest(file, "sha256").hexdigest()
        if (spec := getattr(modules.get(path.absolute()), "__spec__", None)) is not None:
            value = _IMPORTED_HASHES.setdefault(id(spec), (spec, value))[1]  # an edit needs a reload
        hashes[str(path)] = value
    return hashes


class OpenedFiles:
    """Collects the user's files that Python reads, which include the modules that it imports."""

    def __init__(self, initial_paths: Collection[str], ignored_directory: Path) -> None:
        self._ignored_directory = ignored_directory.absolute()
        self._pending_paths = set(initial_paths)
        self._seen_paths, self._written_paths = set(initial_paths), set[str]()
        self._hashes: dict[str, str] = {}

    @contextmanager
    def track_reads(self) -> Iterator[None]:
        _install_audit_hook()
        _ACTIVE_TRACKERS.append(self)
        try:
            yield
        finally:
            _ACTIVE_TRACKERS.remove(self)

    def add_path(self, path: str, flags: int) -> None:
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._written_paths.add(path)
        elif path not in self._seen_paths:
            self._seen_paths.add(path)
            self._pending_paths.add(path)

    def contains_output(self, name: str) -> bool:
        """Return whether `name` is the path of a file that was written, or of its directory."""
        return any(Path(name) in (Path(path), Path(path).parent) for path in self._written_paths if name)

    def get_hashes(self) -> dict[str, str]:
        """Return the hash of each file read so far. One that was also written is a log or a cache."""
        if self._pending_paths:
            names, self._pending_paths = self._pending_paths, set()
            paths = filter(_is_user_file, map(_get_source_path, names))
            self._hashes |= compute_file_hashes(
                path for path in paths if not path.absolute().is_relative_to(self._ignored_directory)
            )
        return {path: value for path, value in self._hashes.items() if path not in self._written_paths}


@cache
def _install_audit_hook() -> None:
    """Python cannot remove an audit hook, so this one does nothing while no tracker is active."""

    def handle_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _ACTIVE_TRACKERS and isinstance(arguments[0], str | os.PathLike):
            _ACTIVE_TRACKERS[-1].add_path(str(Path(os.fsdecode(arguments[0]))), arguments[2])

    sys.addaudithook(handle_event)


def _get_source_path(name: str) -> Path:
    path = Path(name)
    return (
        path.parents[1] / f"{path.name.partition('.')[0]}.py" if path.parent.name == "__pycache__" else path
    )


def _is_user_file(path: Path) -> bool:
    roots: list[str | Path] = [
        *LIBRARY_DIRECTORIES,
        *_PACKAGE_DIRECTORIES,
        *_SYSTEM_DIRECTORIES,
        get_cache_directory(),
    ]
    return not any(map(path.absolute().is_relative_to, roots))


def _list_loaded_modules() -> dict[Path, types.ModuleType]:
    return {
        Path(file).absolute(): module
        for module in list(sys.modules.values())
        if inspect.ismodule(module) and (file := vars(module).get("__file__")) and is_user_module(module)
    }


def _follow_imports(module_names: Iterable[str]) -> tuple[set[Path], set[str]]:
    """Return the user's files and the installed libraries that importing `module_names` may load."""
    paths, libraries = set[Path](), set[str]()
    pending, visited = list(module_names), {"", "__main__", *sys.stdlib_module_names}
    while pending:
        name = pending.pop().partition(".")[0]
        if name in visited or is_built_in(name):
            continue
        visited.add(name)
        with suppress(ValueError, SyntaxError):  # a module in sys.modules has no spec, or a file is invalid
            if (spec := importlib.util.find_spec(name)) is None:
                continue
            locations = [Path(path) for path in spec.submodule_search_locations or [spec.origin or ""]]
            if not all(map(_is_user_file, locations)):
                libraries.add(name)
                continue
            files = [file for path in locations for file in (path, *path.rglob("*.py")) if file.is_file()]
            paths.update(files)
            pending += [name for file in files if file.suffix == ".py" for name in _list_imports(file)]
    return paths, libraries


def _list_imports(path: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield str(node.module)


def _list_libraries(objects: list[Any]) -> Iterator[str]:
    """Yield the installed libraries that the modules, classes and functions among `objects` belong to."""
    for item in objects:
        if inspect.ismodule(item) or inspect.isclass(item) or inspect.isfunction(item):
            name = str(item.__name__ if inspect.ismodule(item) else item.__module__).partition(".")[0]
            is_standard = name in sys.stdlib_module_names or is_built_in(name)
            if not is_standard and not is_user_module(sys.modules.get(name)):
                yield name


def _get_library_versions(module_name: str) -> list[str]:
    return sorted(map(importlib.metadata.version, _get_distributions().get(module_name, ())))


_get_distributions = cache(importlib.metadata.packages_distributions)


def _find_variable_names(
    code_objects: list[types.CodeType], values: list[Any], module_paths: set[Path]
) -> frozenset[str]:
    """Return the strings that may name an environment variable which the code or those modules read."""
    for path in module_paths:
        with suppress(SyntaxError):  # the file may be an extension module
            code_objects = [*code_objects, *walk_code(compile(path.read_bytes(), path, "exec"))]
    readers = [code for code in code_objects if {"environ", "getenv"}.intersection(code.co_names)]
    texts = [constant for code in readers for constant in code.co_consts if isinstance(constant, str)]
    if readers:  # the name may also be passed to the code that reads it
        texts += [value for value in values if isinstance(value, str) and value.isupper()]
    return frozenset(text for text in texts if text.isidentifier() and not _CREDENTIAL_NAME.search(text))


def _find_weight_files(values: list[Any], directories: set[Path]) -> set[Path]:
    """Return the weights that the strings and paths among `values` name, as files, models or hub names."""
    paths = set[Path]()
    for text in {str(value) for value in values if isinstance(value, str | Path)} - {""}:
        for path in (directory / text.removeprefix("~/") for directory in (*directories, Path.home())):
            is_model_directory = (path / "config.json").is_file()
            files = path.iterdir() if is_model_directory else [path]
            paths.update(file for file in files if file.suffix[1:] in _WEIGHT_SUFFIXES)
        for repository in (text, f"timm/{text}"):  # the file contains the hash of the cached revision
            paths.add(Path(HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "refs", "main"))
    return paths
