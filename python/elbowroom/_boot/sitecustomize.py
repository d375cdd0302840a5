"""Starts elbowroom in the interpreter that `elbowroom run` launched, and leaves no trace.

The program, and any Python that it starts, sees the environment and search path of a plain run.
"""

import marshal
import os
import sys


def _boot() -> None:
    folder = os.path.dirname(__file__)
    position = sys.path.index(folder)
    sys.path_importer_cache.pop(folder, None)
    originals, *handover = marshal.loads(bytes.fromhex(os.environ.pop("_ELBOWROOM_HANDOVER")))
    for name, value in originals.items():
        if value is None:
            del os.environ[name]
        else:
            os.environ[name] = value

    # The launcher's own copy of the package, however that was found.
    sys.path[position] = os.path.dirname(os.path.dirname(folder))
    from elbowroom import _run

    del sys.path[position]
    _run.begin(*handover)


try:
    _boot()
except Exception as error:
    # Python would print the error and go on to run the program with no budget.
    try:
        os.write(2, f"elbowroom: cannot start: {error!r}\n".encode(errors="backslashreplace"))
    finally:
        os._exit(2)

# Now the module that this one hid. If there is none, `site` expects the ImportError.
del sys.modules["sitecustomize"]
__import__("sitecustomize")
