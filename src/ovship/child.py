"""Runs a function of ours in a process of its own, for work that loads torch or NNCF.

Their warnings stay out of the terminal, their memory is given back, and a kill can be explained.
"""

import importlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ovship.errors import InputError, OvshipError, root_cause

_MODULES = {"optimum": "optimum.intel", "nncf": "nncf"}


def require_extra(extra: str, reason: str) -> None:
    module = _MODULES[extra]
    if find_spec(module.partition(".")[0]) is None or find_spec(module) is None:
        raise InputError(
            f"{reason}; that needs the {extra} extra, which is not installed",
            hint=f'Run `pip install "ovship[{extra}]"`, or `pip install ".[{extra}]"` in a checkout.',
        )


def in_child(function: str, *arguments: object, doing: str, beside: Path | None, verbose: bool) -> Any:
    """`function` is `module:name`. Scratch files go into `beside`, since the system's folder may be small."""
    with tempfile.TemporaryDirectory(dir=beside, prefix=".scratch-") as name, tempfile.TemporaryFile() as log:
        scratch = Path(name).absolute()
        (scratch / "call").write_bytes(pickle.dumps((function, arguments)))
        settings = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(scratch)) | {"PYTHONHASHSEED": "0"}
        output = sys.stderr if verbose else log
        command = [sys.executable, "-P", "-m", __name__, str(scratch)]
        status = subprocess.call(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=os.environ | settings
        )
        if status == 0:
            result = pickle.loads((scratch / "result").read_bytes())
            if isinstance(result, OvshipError):
                raise result
            return result
        if status == -getattr(signal, "SIGKILL", 9):
            raise OvshipError(
                f"{doing} was killed, most likely for lack of memory",
                hint="It holds the whole model, about twice the checkpoint's size. Use a machine with more memory.",
            )
        cause = (scratch / "error").read_text("utf-8") if (scratch / "error").exists() else f"status {status}"
        raise InputError(f"{doing} failed: {cause}", hint="--verbose shows the library's own output.")


def _main(scratch: Path) -> None:
    function, arguments = pickle.loads((scratch / "call").read_bytes())
    module, name = function.split(":")
    try:
        result = getattr(importlib.import_module(module), name)(*arguments)
    except OvshipError as error:
        result = error
    except Exception as error:
        (scratch / "error").write_text(root_cause(f"{type(error).__name__}: {str(error)[:350]}"), "utf-8")
        raise
    (scratch / "result").write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
