from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovship.errors import InputError
from ovship.oci.reference import Reference

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("text", "host", "repository", "name"),
    [
        ("busybox", "registry-1.docker.io", "library/busybox", "latest"),
        ("docker.io/team/m:1", "registry-1.docker.io", "team/m", "1"),
        ("oci://localhost/m", "localhost", "m", "latest"),
        ("Quay.IO:443/a/b/c:V1.0", "quay.io:443", "a/b/c", "V1.0"),
        (f"[::1]:5000/m@{DIGEST}", "[::1]:5000", "m", DIGEST),
    ],
)
def test_a_reference_names_the_right_place(text, host, repository, name):
    reference = Reference.parse(text)
    assert (reference.api_host, reference.api_repository, reference.digest or reference.tag) == (host, repository, name)


@given(st.text("ab1A./:@_-[] \n", max_size=14))
def test_any_text_is_refused_or_survives_a_round_trip(text):
    with suppress(InputError):
        reference = Reference.parse(text)
        assert Reference.parse(str(reference)) == reference
        assert ".." not in reference.repository
