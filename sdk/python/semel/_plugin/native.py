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
    """The last finder. It finds nothing, so that a library can still fall back on pure Python."""

    def __init__(self) -> None:
        self.native = {"_ctypes"}

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        start = name.rpartition(".")[2] + "."
        for folder in filter(os.path.isdir, path or sys.path):
            if any(it.startswith(start) and it.endswith(SUFFIXES) for it in os.listdir(folder)):
                self.native.add(name)

    def cause(self, error: BaseException | None) -> str | None:
        """The native module that led to this error, if one did."""
        while error is not None:
            if isinstance(error, ImportError):
                if (error.path or "").endswith(SUFFIXES):
                    return str(error.path).split("/", 2)[-1]
                for name in (error.name, f"{error.name}.{getattr(error, 'name_from', '')}"):
                    if name in self.native:
                        return name
            error = error.__context__
        return None


@contextmanager
def refusing_native_code() -> Iterator[None]:
    """Turns the failure of an import into a `NativeCodeError`, where native code is its cause."""
    watcher = _Watcher()
    sys.meta_path.append(watcher)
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
