"""A read-only file system in memory, beneath `open`, `os` and the import system.

Libraries then find their modules, data and time zones in the way that they always do.
"""

import builtins
import errno
import io
import os
import stat
import sys
import tokenize
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any, Self

_real_open, _real_stat, _real_lstat = io.open, os.stat, os.lstat
_real_listdir, _real_scandir, _real_access = os.listdir, os.scandir, os.access


class Files:
    """Files by their absolute paths. Any other path goes to the real file system."""

    def __init__(self) -> None:
        self._files: dict[str, tuple[int, bytes]] = {}
        """The size and the compressed contents of each."""
        self._folders: dict[str, list[str]] = {}
        self._left_out: set[str] = set()

    def add(self, path: str, contents: bytes) -> None:
        if path not in self._files:
            self._list(path)
        self._files[path] = len(contents), zlib.compress(contents)

    def leave_out(self, path: str) -> None:
        """Makes every use of this path an error, where `exists` would else just say no."""
        self._list(path)
        self._left_out.add(path)

    def mount(self) -> None:
        # Like the built-in functions, bound methods do not bind again as attributes of a class.
        for module in (builtins, io, sys.modules["_io"]):
            vars(module).update(open=self.open)
        vars(tokenize).update(_builtin_open=self.open)
        for module in (os, sys.modules["posix"]):
            for name in ("stat", "lstat", "listdir", "scandir", "access"):
                setattr(module, name, getattr(self, name))

    def open(
        self,
        file: Any,
        mode: str = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        *more: Any,
        **options: Any,
    ) -> IO[Any]:
        if (path := self._find(file)) is None:
            return _real_open(file, mode, buffering, encoding, errors, newline, *more, **options)
        if path in self._folders or not set(mode) <= set("rbt"):
            code = errno.EISDIR if path in self._folders else errno.EROFS
            raise OSError(code, os.strerror(code), file)
        contents = io.BytesIO(zlib.decompress(self._files[path][1]))
        vars(contents).update(name=os.fspath(file), mode="rb")
        reader = io.BufferedReader(contents, 4096)
        return reader if "b" in mode else io.TextIOWrapper(reader, encoding, errors, newline)

    def stat(self, path: Any, **options: Any) -> os.stat_result:
        if (found := self._find(path)) is None:
            return _real_stat(path, **options)
        is_file = found in self._files
        mode = stat.S_IFREG | 0o444 if is_file else stat.S_IFDIR | 0o555
        size = self._files[found][0] if is_file else 0
        return os.stat_result((mode, hash(found), 0, 1, 0, 0, size, 0, 0, 0))

    def lstat(self, path: Any, **options: Any) -> os.stat_result:
        return self.stat(path) if self._find(path) else _real_lstat(path, **options)

    def access(self, path: Any, mode: int, **options: Any) -> bool:
        return not mode & os.W_OK if self._find(path) else _real_access(path, mode, **options)

    def listdir(self, path: Any = ".") -> list[str]:
        names = self._folders.get(self._find(path) or "")
        return _real_listdir(path) if names is None else names.copy()

    def scandir(self, path: Any = ".") -> Iterator[Any]:
        if self._find(path) not in self._folders:
            return _real_scandir(path)
        return _Scan(iter([_Entry(name, os.path.join(path, name)) for name in self.listdir(path)]))

    def _list(self, path: str) -> None:
        folder, name = os.path.split(path)
        if folder != "/":
            if folder not in self._folders:
                self._list(folder)
            self._folders.setdefault(folder, []).append(name)

    def _find(self, given: Any) -> str | None:
        """The path's normal form, if it is one of these files or folders."""
        if given is None or isinstance(given, int):
            return None
        path = os.path.normpath(os.fsdecode(given))
        if path in self._files or path in self._folders:
            return path
        if (top := "/".join(path.split("/", 3)[:3])) in self._left_out:
            raise RuntimeError(
                f"the project's {os.path.basename(top)} is not in the plugin. Read or import it at "
                "the top of a file, or move it into a package that the handler imports"
            )
        return None


@dataclass
class _Entry:
    """What `os.DirEntry` is for a real file."""

    name: str
    path: str

    def __fspath__(self) -> str:
        return self.path

    def stat(self, **_: bool) -> os.stat_result:
        return os.stat(self.path)

    def is_dir(self, **_: bool) -> bool:
        return os.path.isdir(self.path)

    def is_file(self, **_: bool) -> bool:
        return os.path.isfile(self.path)

    def is_symlink(self) -> bool:
        return False

    is_junction = is_symlink


@dataclass
class _Scan(Iterator[_Entry]):
    """What `os.scandir` returns: an iterator that can be closed."""

    entries: Iterator[_Entry]

    def __next__(self) -> _Entry:
        return next(self.entries)

    def __enter__(self) -> Self:
        return self

    def close(self, *_: object) -> None:
        self.entries = iter(())

    __exit__ = close
