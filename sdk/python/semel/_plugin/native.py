"""Tells when an import failed for want of native code, which a plugin cannot hold."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .places import project_line

SUFFIXES = (".so", ".pyd", ".dylib", ".dll")


class NativeCodeError(Exception):
    """The project needs a library with native code."""


class _Watcher:
    """The first finder. It only notes where each module is sought, so a library can still fall
    back on pure Python.
    """

    def __init__(self) -> None:
        self.folders: dict[str, Sequence[str]] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        self.folders[name] = path or sys.path

    def cause(self, error: BaseException | None) -> str | None:
        """The native module that led to this error, if one did."""
        while error is not None:
            if isinstance(error, ImportError):
                if (error.path or "").endswith(SUFFIXES):
                    return str(error.path).split("/", 2)[-1]
                for name in (str(error.name), f"{error.name}.{getattr(error, 'name_from', '')}"):
                    if self._is_native(name):
                        return name
            error = error.__context__
        return None

    def _is_native(self, module: str) -> bool:
        """A folder of type stubs may have the module's name, and then imports as an empty one."""
        stem = module.rpartition(".")[2]
        folders = filter(os.path.isdir, self.folders.get(module, ()))
        files = [it for folder in folders for it in os.listdir(folder) if it.startswith(f"{stem}.")]
        is_compiled = any(file.endswith(SUFFIXES) for file in files)
        return module == "_ctypes" or (is_compiled and f"{stem}.py" not in files)


@contextmanager
def refusing_native_code() -> Iterator[None]:
    """Turns the failure of an import into a `NativeCodeError`, where native code is its cause."""
    watcher = _Watcher()
    sys.meta_path.insert(0, watcher)
    try:
        yield
    except Exception as error:
        if (module := watcher.cause(error)) is None:
            raise
        raise NativeCodeError(
            f"an import{project_line(error)} needs {module}, which is native code. A handler runs "
            f"as WebAssembly, so use a library that is pure Python. The import ended with: {error}"
        ) from None
    finally:
        sys.meta_path.remove(watcher)
