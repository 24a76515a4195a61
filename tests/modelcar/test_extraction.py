"""Unpacking layers that other tools wrote, or that are damaged."""

import contextlib
import gzip
import os
import tarfile
import tempfile
from pathlib import Path

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from ovship import api
from ovship.modelcar import extraction
from ovship.oci.image import Image
from ovship.oci.layout import Layout
from support.images import files_under, make_image, tar_of

TWO_FILES = tar_of(("models/a", b"1"), ("models/b", b"2"))


def pulled(folder, *layers):
    make_image(folder / "layout", layers)
    api.pull("it:1", folder / "a" / "out", store=api.StoreOptions(layout=folder / "layout"))
    return files_under(folder / "a" / "out")


def test_another_tools_image_has_its_deletions_applied_and_its_links_copied(tmp_path):
    lower = tar_of(
        ("models/gone", b"1"), ("models/d/old", b"2"), ("models/d/link", tarfile.SYMTYPE, "/etc"), ("etc/x", b"")
    )
    upper = tar_of(
        ("./models/d/new", b"3"),
        ("models/d/.wh..wh..opq", b""),
        ("models/.wh.gone", b""),
        ("models/soft", tarfile.SYMTYPE, "hard"),
        ("models/hard", tarfile.LNKTYPE, "models/d/new"),
    )
    assert pulled(tmp_path, lower, upper) == {"d/new": b"3", "soft": b"3", "hard": b"3"}


def test_a_link_out_of_the_models_and_a_damaged_layer_leave_nothing(tmp_path):
    (tmp_path / "outside").write_text("private")
    for layer, cause in (
        (tar_of(("models/link", tarfile.SYMTYPE, str(tmp_path / "outside"))), "not a file in /models"),
        (
            tar_of(("models/link", tarfile.SYMTYPE, str(tmp_path)), ("models/link/outside", b"x")),
            "inside a file or a link",
        ),
        (tar_of(("models/w", bytes(5000)))[:2000], "is not a valid tar"),
        (TWO_FILES[:1100], "is not a valid tar"),
        (TWO_FILES.replace(b"models/b", b"models/c"), "bad checksum"),
        (gzip.compress(tar_of(("models/" + "n" * 2_000_000, b""))), "a header has a size of 2,000,"),
        (tar_of(("other/w", b"")), "is not a modelcar"),
    ):
        with pytest.raises(api.OvshipError, match=cause):
            pulled(tmp_path, layer)
        assert os.listdir(tmp_path / "a") == []
    assert (tmp_path / "outside").read_text() == "private"


# At most two steps up, so that a failure would still land in the test's own folder.
PATHS = st.lists(st.sampled_from(["models", "x", ".", "..", ".wh.x", ".wh...", ".wh..wh..opq"]), min_size=1, max_size=3)
NAMES = PATHS.map(lambda parts: "/".join(["models", *parts])).filter(lambda name: name.count("/..") < 3)
KINDS = st.sampled_from([tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.DIRTYPE, tarfile.FIFOTYPE])


@given(
    st.lists(
        st.tuples(NAMES, st.just(b"new")) | st.tuples(NAMES, KINDS, st.sampled_from(["..", "../x", "x"])), max_size=5
    )
)
def test_no_entry_reaches_outside_the_output(entries):
    with tempfile.TemporaryDirectory() as name:
        (beside := Path(name, "a")).mkdir()
        (beside / "x").write_bytes(b"mine")
        with contextlib.suppress(api.OvshipError):
            assert set(pulled(Path(name), tar_of(*entries)).values()) <= {b"new"}
        assert set(os.listdir(name)) == {"a", "layout"}
        assert set(os.listdir(beside)) <= {"x", "out"}
        assert (beside / "x").read_bytes() == b"mine"
        assert not any(path.is_symlink() for path in beside.rglob("*"))


@settings(max_examples=150)
@given(st.sampled_from([bytes, gzip.compress, zstandard.compress]), st.data())
def test_a_layer_with_a_changed_byte_is_refused_or_gives_every_file(compress, data):
    layer = bytearray(compress(tar_of(("models/" + "é" * 80, b"1"), ("models/b", b"2"))))
    layer[data.draw(st.integers(0, min(len(layer), 3000) - 1))] ^= data.draw(st.integers(1, 255))
    with tempfile.TemporaryDirectory() as name:
        try:
            assert len(pulled(Path(name), bytes(layer))) == 2
        except api.OvshipError:
            assert not Path(name, "a", "out").exists()


@pytest.mark.parametrize("deletion", [".wh.models", "./.wh..wh..opq", "models/.wh.d", "models/d/.wh..wh..opq"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_deletion_hides_lower_layers_and_never_its_own(tmp_path, deletion, order):
    upper = [(deletion, b""), ("models/d/new", b"2")][::order]
    assert pulled(tmp_path, tar_of(("models/d/old", b"1")), tar_of(*upper)) == {"d/new": b"2"}


def test_a_hard_link_keeps_its_content_when_its_target_is_replaced(tmp_path):
    lower = tar_of(("models/a", b"1"), ("models/b", tarfile.LNKTYPE, "models/a"), ("models/s", tarfile.SYMTYPE, "a"))
    assert pulled(tmp_path, lower, tar_of(("models/a", b"2"))) == {"a": b"2", "b": b"1", "s": b"2"}


def test_a_name_that_the_disk_takes_for_an_earlier_one_does_not_replace_it(tmp_path):
    make_image(tmp_path / "layout", [TWO_FILES])
    layout = Layout(tmp_path / "layout")
    # As a disk that ignores case shows an earlier `B`.
    (tmp_path / "b").write_text("earlier")
    with pytest.raises(api.OvshipError, match="cannot tell from it"):
        extraction.extract(Image.open(layout, layout.images()[0]), tmp_path)
    assert (tmp_path / "b").read_text() == "earlier"


@pytest.mark.parametrize("name", ["a\\b", "c:d", "end.", "NUL", "aux.json", "com1/x", "what?"])
def test_windows_refuses_the_names_that_it_reads_as_something_else(tmp_path, monkeypatch, name):
    monkeypatch.setattr(extraction, "_ON_WINDOWS", True)
    assert pulled(tmp_path / "fine", tar_of(("models/config.json", b"1"))) == {"config.json": b"1"}
    with pytest.raises(api.OvshipError, match="not a valid path on Windows"):
        pulled(tmp_path, tar_of((f"models/{name}", b"")))
