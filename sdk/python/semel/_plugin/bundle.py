"""Chooses the files that go into the plugin."""

import marshal
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import MAGIC_NUMBER, cache_from_source

from . import native
from .files import Files
from .installed import libraries_of
from .places import LIBRARIES, PROJECT, STANDARD_LIBRARY, ZONES, loaded_files

# The first place where `zoneinfo`, dateutil and others look.
_SYSTEM_ZONES = "/usr/share/zoneinfo"
# These need a screen, a terminal or an installation of Python.
_UNUSABLE = {"_pyrepl", "ensurepip", "idlelib", "pydoc_data", "turtledemo", "venv"}
# A larger module is a table of data, which few handlers load and which would slow each build.
_MAX_COMPILED_BYTES = 200_000
# The header of bytecode that Python does not compare with its source (PEP 552).
_UNCHECKED = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)


def add_time_zones(files: Files) -> None:
    for path in _walk(ZONES):
        files.add(_SYSTEM_ZONES + path.removeprefix(ZONES), _read(path))


def add_code(files: Files, imported_late: set[str]) -> None:
    """Adds the standard library, and the whole of each package that the handler may use."""
    loaded = loaded_files(STANDARD_LIBRARY, PROJECT, *LIBRARIES)
    # A folder that is in `files` hides the real one, so all are listed before any is added.
    standard = [
        path
        for name in os.listdir(STANDARD_LIBRARY)
        if name not in _UNUSABLE
        for path in _walk(f"{STANDARD_LIBRARY}/{name}")
        if path.endswith(".py") and path not in loaded
    ]
    own = list(_packages(PROJECT, imported_late))
    left_out = set(os.listdir(PROJECT)) - {path.split("/")[2] for path in own} - {"__pycache__"}
    packages = [*own, *_libraries(imported_late)]

    for path in standard:
        files.add(path, _read(path))
    for path in packages:
        files.add(path, contents := _read(path))
        if path.endswith(".py") and path not in loaded and len(contents) <= _MAX_COMPILED_BYTES:
            with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
                code = compile(contents, path, "exec")
                files.add(cache_from_source(path), _UNCHECKED + marshal.dumps(code))
    for name in sorted(left_out):
        files.leave_out(f"{PROJECT}/{name}")

    sys.dont_write_bytecode = True
    # Each finder lists its folder anew now, and not in each event that imports something.
    for finder in filter(None, list(sys.path_importer_cache.values())):
        finder.find_spec("-")


def _libraries(imported_late: set[str]) -> Iterator[str]:
    wanted = imported_late | {_package(path) for path in loaded_files(*LIBRARIES)}
    for library in libraries_of(wanted):
        wanted |= library.packages
        yield from _walk(library.metadata)
    for folder in LIBRARIES:
        yield from _packages(folder, wanted)


def _packages(folder: str, wanted: set[str]) -> Iterator[str]:
    """The files of those packages in a folder that are loaded, or are wanted and pure Python."""
    loaded = set(map(_package, loaded_files(folder)))
    for name in os.listdir(folder):
        if (package := name.removesuffix(".py")) in loaded | wanted:
            paths = list(_walk(f"{folder}/{name}"))
            pure = [path for path in paths if not path.endswith(native.SUFFIXES)]
            if package in loaded or pure == paths:
                yield from pure


def _package(path: str) -> str:
    return path.split("/")[2].removesuffix(".py")


def _walk(path: str) -> Iterator[str]:
    """The files at or under a path, without hidden ones and bytecode."""
    if os.path.isfile(path):
        yield path
    elif os.path.isdir(path) and not path.endswith("/__pycache__"):
        for name in sorted(os.listdir(path)):
            if not name.startswith("."):
                yield from _walk(f"{path}/{name}")


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
