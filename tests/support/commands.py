"""The `ovship` command, and the system programs that tests compare it with."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

OVSHIP = [sys.executable, "-m", "ovship"]


def ovship(*arguments, status=0, env=None, prefix=(), **options):
    done = subprocess.run(
        [*map(str, prefix), *OVSHIP, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        timeout=900,
        **({"stdin": subprocess.DEVNULL} if "input" not in options else {}),
        **options,
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def ovship_json(*arguments, **options):
    return json.loads(ovship(*arguments, "--json", **options).stdout)


def refusal(*arguments, status=2, **options):
    """The message and hint of a command that must fail."""
    error = ovship_json(*arguments, status=status, **options)["error"]
    return f"{error['message']}\n{error['hint']}"


def program(name):
    if path := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin"):
        return path
    unavailable(f"the program {name} is not installed")
    return None


def unavailable(reason):
    (pytest.fail if os.environ.get("OVSHIP_TESTS_NEED_PROGRAMS") else pytest.skip)(reason)


def run(name, *arguments, **options):
    done = subprocess.run([program(name), *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def require_mount_namespaces():
    if subprocess.run([program("unshare"), "--mount", "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a mount namespace")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


@contextmanager
def background(command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def serving(*arguments, env=None):
    """Yields the server's URL and its process, once its models are loaded."""
    command = [*OVSHIP, "serve", *arguments, "--port", "0", "--json"]
    with background(command, stdout=subprocess.PIPE, text=True, env=os.environ | (env or {})) as process:
        text = ""
        while not text.endswith("\n}\n"):
            line = process.stdout.readline()
            assert line, f"the server ended: {text}"
            text += line
        announced = json.loads(text)
        assert "error" not in announced, announced
        yield announced["url"], process
