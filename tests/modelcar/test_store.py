"""Listing and removing, and what a kill leaves."""

import hashlib
import os
import random
import subprocess
import sys
import threading

import pytest

from ovship import api, progress
from ovship.api import images
from ovship.oci.layout import Layout
from ovship.oci.reachable import reachable
from support.commands import ovship, ovship_json, refusal
from support.images import files_under, noise, small_model

HOST = api.ImageOptions(base="host")


def test_rm_frees_only_what_no_other_image_needs(store, tmp_path):
    layout = ("--layout", store.layout)
    assert ovship_json("list", *layout) == {"images": []}
    first = api.pack(small_model(tmp_path / "first"), "first:1", HOST, store=store)
    api.pack(small_model(tmp_path / "second", noise(2_000_000)), "second:1", HOST, store=store)
    assert first.digest[:19] in ovship("list", *layout).stdout
    cached = api.locate("oci://second:1", store=store)
    assert "is not in" in refusal("rm", "first:1", "absent:1", *layout)
    assert 4_000_000 < ovship_json("rm", "second:1", *layout)["freed_bytes"] < 4_100_000
    assert not cached.exists()
    assert [image["reference"] for image in ovship_json("list", *layout)["images"]] == ["first:1"]
    api.pull("first:1", tmp_path / "out", store=store)
    assert files_under(tmp_path / "out") == files_under(tmp_path / "first")

    api.pack(tmp_path / "second", "first:1", HOST, store=store)
    assert ovship_json("rm", "--unused", *layout)["freed_bytes"] > 1_500_000
    images.remove_images([f"any@{images.inspect('first:1', store=store).digest}"], store=store)
    assert Layout(store.layout).blob_paths() == []


def test_a_clean_up_waits_for_a_run_whose_blobs_have_no_name_yet(store):
    layout, waiting = Layout(store.layout), threading.Event()

    class Listener:
        def note(self, _):
            waiting.set()

    def clean():
        with progress.reporting(Listener()):
            images.remove_images(store=store)

    with layout.in_use():
        blob = layout.add_blob([b"new"], "any")
        (cleaner := threading.Thread(target=clean)).start()
        assert waiting.wait(60)
        assert layout.has_blob(blob)
    cleaner.join()
    assert not layout.has_blob(blob)


# Counts file operations and requests, and dies at the chosen one, so that every run stops somewhere new.
KILLED_AT = """
import os, signal, sys
from ovship.cli.main import main
from ovship.oci import upload
import ovship.modelcar.store, ovship.oci.pull, ovship.oci.push, ovship.oci.referrers
upload.CHUNK_BYTES, left, count = 1_000_000, int(sys.argv.pop(1)), 0
def hook(event, arguments):
    global count
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event in ("os.rename", "os.remove", "os.mkdir", "http.client.send"):
        count += 1
        if count == left:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(hook)
main()
print(count)
"""


def killed_at(step, *arguments):
    command = [sys.executable, "-c", KILLED_AT, str(step), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode in (0, -9), done.stderr
    return done


def assert_whole(root):
    layout = Layout(root)
    for path in layout.blob_paths():
        assert hashlib.sha256(path.read_bytes()).hexdigest() == path.name
    assert all(map(layout.has_blob, reachable(layout, layout.images()).values()))


@pytest.mark.parametrize("rounds", [5, pytest.param(40, marks=pytest.mark.slow)])
def test_a_kill_anywhere_in_pack_push_or_pull_damages_nothing(registry, store, tmp_path, rounds):
    source, tag, chance = small_model(tmp_path / "source"), f"{registry}/killed{rounds}:1", random.Random(rounds)
    other = api.StoreOptions(layout=tmp_path / "other", plain_http=True)
    pack = ("pack", source, "-t", tag, "--base", "host", "--push", "--plain-http", "--layout", store.layout)
    pull = ("pull", tag, "--plain-http", "--layout", other.layout, "-o")
    api.pack(source, tag, HOST, store=store, push=True)
    api.pull(tag, store=other)
    (source / "m" / "weights.bin").write_bytes(noise(3_500_000, "first"))
    (source / "top.txt").write_text("beside the folder")
    pack_steps, pull_steps = (int(killed_at(0, *c).stdout.split()[-1]) for c in (pack, (*pull, tmp_path / "counted")))
    kills = 0
    for number in range(rounds):
        old = images.inspect(tag, store=store).digest
        (source / "m" / "weights.bin").write_bytes(noise(3_500_000, number))
        kills += killed_at(int(pack_steps * (number + chance.random()) / rounds) + 1, *pack).returncode != 0
        assert_whole(store.layout)
        between = api.pull(tag, store=api.StoreOptions(layout=tmp_path / "witness", plain_http=True)).digest
        assert between in (old, api.pack(source, tag, HOST, store=store, push=True).digest)

        out = tmp_path / f"out{number}"
        if number % 2:
            out.mkdir()
        kills += killed_at(int(pull_steps * (number + chance.random()) / rounds) + 1, *pull, out).returncode != 0
        assert_whole(other.layout)
        if not out.exists() or files_under(out) != files_under(source):
            api.pull(tag, out, store=other)
        assert files_under(out) == files_under(source)
    assert kills > rounds
    assert not list((store.layout / ".ovship").glob("blob-*"))


def test_a_pull_that_was_killed_while_moving_files_in_is_taken_back(store, tmp_path):
    source = small_model(tmp_path / "source")
    (source / "top.txt").write_text("second")
    api.pack(source, "m:1", HOST, store=store)
    (out := tmp_path / "out").mkdir()
    dying = "import os, sys; from ovship.cli.main import main\n"
    dying += "sys.addaudithook(lambda e, a: e == 'os.rename' and str(a[1]).endswith('top.txt') and os._exit(9)); main()"
    assert (
        subprocess.run([sys.executable, "-c", dying, "pull", "m:1", "-o", out, "--layout", store.layout]).returncode
        == 9
    )
    assert (out / "m").exists()
    api.pull("m:1", out, store=store)
    assert sorted(os.listdir(out)) == ["m", "top.txt"]
