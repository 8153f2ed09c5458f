"""The Spring project and the handlers, built in the cache folder when their sources change."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from .options import CACHE, ROOT

GENERATED = (".semel", "target", "__pycache__")


def built(project: Path, inputs: list[Path], command: list[str]) -> Path:
    """A copy of the project, in which the command has succeeded."""
    digest = hashlib.sha256()
    for folder in [project, *inputs]:
        for file in sorted(folder.rglob("*")):
            if file.is_file() and set(GENERATED).isdisjoint(file.relative_to(folder).parts):
                digest.update(bytes(file.relative_to(folder)) + file.read_bytes())
    copy = CACHE / digest.hexdigest()[:16] / project.name
    if not (copy / "built").exists():
        print(f"Building {project.relative_to(ROOT)}", file=sys.stderr)
        shutil.copytree(
            project, copy, ignore=shutil.ignore_patterns(*GENERATED), dirs_exist_ok=True
        )
        subprocess.run(command, cwd=copy, check=True, stdout=sys.stderr)
        (copy / "built").touch()
    return copy


def spring_classpath() -> str:
    maven = ["mvn", "--quiet", "--batch-mode", "compile", "dependency:copy-dependencies"]
    target = built(ROOT / "bench/spring", [], maven) / "target"
    return f"{target}/classes:{target}/dependency/*"


def component(project: Path, language: str) -> Path:
    inputs = [ROOT / "sdk" / language, ROOT / "wit", ROOT / "host/src/project"]
    copy = built(project, inputs, [os.environ["SEMEL"], "build", "--plugins", "out"])
    return next((copy / "out").glob("*.wasm"))
