"""What pip has recorded of the installed libraries. `importlib.metadata` reads the same files, but
would itself stay in the plugin's memory.
"""

import os
import re
from dataclasses import dataclass

from .places import LIBRARIES


@dataclass
class Library:
    metadata: str
    """The path of its `.dist-info` folder."""
    packages: set[str]
    requirements: set[str]


def libraries_of(packages: set[str]) -> list[Library]:
    """The libraries that hold these top-level packages, and all that they require."""
    installed = {
        _normal(name.partition("-")[0]): _library(f"{folder}/{name}")
        for folder in reversed(LIBRARIES)
        for name in os.listdir(folder)
        if name.endswith(".dist-info")
    }
    names = [name for name, library in installed.items() if library.packages & packages]
    for name in names:
        names += (installed[name].requirements & installed.keys()) - set(names)
    return [installed[name] for name in names]


def _library(metadata: str) -> Library:
    packages = re.findall(r"(?m)^(\w+)(?:/|\.py,)", _text(f"{metadata}/RECORD"))
    required = re.findall(
        r"(?m)^Requires-Dist: *([\w.-]++)(?!.*extra)", _text(f"{metadata}/METADATA")
    )
    return Library(metadata, set(packages) - {"__pycache__"}, set(map(_normal, required)))


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _text(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    with open(path, errors="replace") as file:
        return file.read()
