"""Runs during the build the imports that stand inside functions.

Each event starts from the snapshot, so an import that is left for later is paid for by every event.
"""

import ast
import encodings
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import suppress

from .native import NativeCodeError, refusing_native_code
from .places import LIBRARIES, PROJECT, loaded_files

# What the standard library imports on first use, by the module that does so.
_HELPERS = {
    "builtins": ["random", "unicodedata", "warnings"],
    "collections": ["copy", "heapq"],
    "datetime": ["_strptime"],
    "email": ["email.generator", "email.parser", "email.policy"],
    "pathlib": ["urllib.parse"],
    "uuid": ["hashlib"],
    "xml.dom.minidom": ["xml.dom.expatbuilder"],
    "xml.etree.ElementTree": ["xml.parsers.expat"],
    "zoneinfo": ["struct"],
}
# Large modules that a library imports only for its own tests and commands.
_TOOLS = {"argparse", "asyncio", "doctest", "multiprocessing", "pdb", "pydoc", "unittest"}
_COMMON = sys.stdlib_module_names - _TOOLS

_Import = ast.Import | ast.ImportFrom


def preload() -> set[str]:
    """Returns the top-level names that functions import, whether or not they are loaded now."""
    names: set[str] = set()
    seen: set[str] = set()
    while new := (files := loaded_files(PROJECT)).keys() - seen:
        seen |= new
        for path in sorted(new):
            for statement, is_optional in _late_imports(path):
                names.update(_top(module) for module in _modules(statement))
                _run(statement, path, files[path], is_optional)
    # A library may have its reasons to import another late, so only standard modules are loaded.
    for path in loaded_files(*LIBRARIES):
        for statement, _ in _late_imports(path):
            names.update(_top(module) for module in _modules(statement))
            _load([it for it in _modules(statement) if _top(it) in _COMMON])
    codecs = [it[:-3] for it in os.listdir(encodings.__path__[0]) if not it.startswith("_")]
    _load([f"encodings.{codec}" for codec in codecs])
    for module, helpers in _HELPERS.items():
        if module in sys.modules:
            _load(helpers)
    return names


def _late_imports(path: str) -> Iterator[tuple[_Import, bool]]:
    """Each import in a function of this file, and whether the code is ready for it to fail."""
    with open(path, "rb") as file:
        nodes: list[tuple[ast.AST, bool, bool]] = [(ast.parse(file.read()), False, False)]
    for node, in_function, is_optional in nodes:
        if isinstance(node, _Import) and in_function:
            yield node, is_optional
        in_function |= isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):
                nodes.append((child, in_function, is_optional or _catches(node, child)))


def _catches(node: ast.AST, child: ast.AST) -> bool:
    """Whether `node` is a `try` or a `with suppress` that names an ImportError of `child`."""
    guards: list[ast.expr] = []
    if isinstance(node, ast.Try) and child in node.body:
        guards = [handler.type for handler in node.handlers if handler.type]
    elif isinstance(node, ast.With):
        guards = [item.context_expr for item in node.items]
    names = {it.id for guard in guards for it in ast.walk(guard) if isinstance(it, ast.Name)}
    return bool(names & {"ImportError", "ModuleNotFoundError"})


def _run(statement: _Import, path: str, module: str, is_optional: bool) -> None:
    package = module if path.endswith("/__init__.py") else module.rpartition(".")[0]
    code = compile(ast.Module([statement], []), path, "exec")
    try:
        with refusing_native_code():
            exec(code, {"__name__": module, "__package__": package})
    except NativeCodeError:
        if not is_optional:
            raise
    except Exception:
        # The function may never run. If it does, it imports again, and meets the error itself.
        pass


def _load(modules: list[str]) -> None:
    for module in modules:
        with suppress(ImportError):
            importlib.import_module(module)


def _modules(statement: _Import) -> list[str]:
    """The modules that a statement names, unless it is relative."""
    if isinstance(statement, ast.Import):
        return [alias.name for alias in statement.names]
    return [statement.module] if statement.module and not statement.level else []


def _top(module: str) -> str:
    return module.partition(".")[0]
