"""Where the build has each kind of code.

componentize-py numbers the folders that it is given, in the order of `toolchain/python.rs`, and
then those of the installed libraries.
"""

import sys
import traceback

STANDARD_LIBRARY = "/python"
PROJECT = "/1"
ZONES = "/2/time-zones"
LIBRARIES = [folder for folder in sys.path if folder[1:].isdigit() and int(folder[1:]) > 2]


def loaded_files(*folders: str) -> dict[str, str]:
    """The source files of the loaded modules in these folders, with the modules' names."""
    starts = tuple(f"{folder}/" for folder in folders)
    # A lazy module may import something when it is asked for an attribute.
    specs = [_attributes(module).get("__spec__") for module in list(sys.modules.values())]
    origins = {getattr(spec, "origin", None) or "": getattr(spec, "name", "") for spec in specs}
    return {
        path: name
        for path, name in origins.items()
        if path.startswith(starts) and path.endswith(".py")
    }


def project_line(error: BaseException) -> str:
    """The innermost line of the project's own code that an error passed, in brackets."""
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        path = frame.f_code.co_filename
        if path.startswith(f"{PROJECT}/"):
            place = f" ({path.removeprefix(f'{PROJECT}/')}:{line})"
    return place


def _attributes(module: object) -> dict[str, object]:
    try:
        return dict(object.__getattribute__(module, "__dict__"))
    except AttributeError:
        return {}
