"""Our end of the worker: a release's libraries in a child process, where a crash or a hang is an error."""

import json
import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from threading import Timer
from typing import Any, Self

from ovship.errors import OvshipError, root_cause
from ovship.targets.environment import python_for
from ovship.targets.releases import INSTALLED, Release

DEFAULT_TIMEOUT_SECONDS = 180.0
_WORKER = Path(__file__).with_name("worker.py")
_WORKER_SETTINGS = {
    "HF_HUB_OFFLINE": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",  # the order of a set must not reach the tokenizer's files
    "TOKENIZERS_PARALLELISM": "false",
    "TRANSFORMERS_VERBOSITY": "error",
}
# These would bring another OpenVINO into a pinned environment; `setupvars.sh` sets them.
_FOREIGN_SETTINGS = ("PYTHONPATH", "PYTHONHOME", "OPENVINO_DIR", "OPENVINO_LIB_PATHS")
_LIBRARY_PATHS = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


class RuntimeFailedError(OvshipError):
    """The runtime raised, crashed or hung."""


class Runtime:
    """Starts on first use, and again after a crash."""

    def __init__(self, release: Release, timeout: float = DEFAULT_TIMEOUT_SECONDS) -> None:
        self.release = release
        self.timeout = timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._unanswered = 0
        self._used = False
        self._log = tempfile.TemporaryFile()  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._log.close()

    def send(self, step: str, **arguments: object) -> None:
        """Start a step and return at once; `receive` gives the result of the last one sent."""
        self._process = self._process or self._start()
        assert self._process.stdin
        self._unanswered += 1
        self._used |= step != "import_libraries"
        with suppress(BrokenPipeError):  # `receive` explains why it is gone
            self._process.stdin.write(json.dumps({"step": step, **arguments}).encode() + b"\n")
            self._process.stdin.flush()

    def receive(self, timeout: float | None = None) -> dict[str, Any]:
        timeout = timeout or self.timeout
        process = self._process
        assert process
        assert process.stdout
        watchdog = Timer(timeout, process.kill)
        watchdog.start()
        try:
            lines = [process.stdout.readline() for _ in range(self._unanswered)]
            self._unanswered = 0
            if not lines[-1].endswith(b"\n"):
                status = process.wait()
                watchdog.join(0.1)
                ending = self._ending(status) if watchdog.is_alive() else f"hung for {timeout:.0f} s"
                self.stop()
                raise RuntimeFailedError(f"the runtime of {self.release.name} {ending}")
        finally:
            watchdog.cancel()
        reply = json.loads(lines[-1])
        if "error" in reply:
            raise RuntimeFailedError(root_cause(reply["error"]))
        result: dict[str, Any] = reply["result"]
        return result

    def call(self, step: str, *, timeout: float | None = None, **arguments: object) -> dict[str, Any]:
        self.send(step, **arguments)
        return self.receive(timeout)

    def stop_if_used(self) -> None:
        """A conversion must be a worker's first work: generated node names count all that it has built."""
        if self._used:
            self.stop()

    def stop(self) -> None:
        self._used = False
        if process := self._process:
            self._process, self._unanswered = None, 0
            with suppress(BrokenPipeError), process:
                process.kill()

    def _start(self) -> subprocess.Popen[bytes]:
        environment = dict(os.environ) | _WORKER_SETTINGS
        if self.release is not INSTALLED:
            environment = {key: value for key, value in environment.items() if key.upper() not in _FOREIGN_SETTINGS}
            for key in environment.keys() & _LIBRARY_PATHS:
                folders = environment[key].split(os.pathsep)
                environment[key] = os.pathsep.join(path for path in folders if "openvino" not in path.lower())
        self._log.seek(0)
        self._log.truncate()
        # The worker's own folder must not come first on the path, where our modules could hide a library's.
        environment["PYTHONSAFEPATH"] = "1"
        command = [python_for(self.release), _WORKER]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._log, env=environment)

    def _ending(self, status: int) -> str:
        if status < 0:
            name = signal.Signals(-status).name
            return f"crashed with {name}" + (", most likely out of memory" if name == "SIGKILL" else "")
        self._log.seek(0)
        return f"crashed with status {status}: {root_cause(self._log.read()[-2000:].decode(errors='replace'))}"
