from urllib.parse import urlsplit

import pytest
from hypothesis import given, settings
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


@pytest.mark.parametrize(
    "host", ["r..test", "r.-a.test", f"{'a' * 64}.test", "[:::]", "[abc]:1", "r.test:0", "r:65536"]
)
def test_a_host_that_cannot_exist_is_refused(host):
    with pytest.raises(InputError, match="not an image reference"):
        Reference.parse(f"{host}/m:1")


def test_a_password_in_a_reference_is_not_repeated():
    with pytest.raises(InputError, match="test/m:1") as caught:
        Reference.parse("https://ci:se/cr@et@r.test/m:1")
    assert "cr@et" not in caught.value.message


WHOLE = st.tuples(
    st.sampled_from(["", "oci://"]),
    st.sampled_from(["", "localhost/", "R-1.test:5000/", "127.0.0.1/", "[::1]:80/"]),
    st.sampled_from(["m", "a__b/c--d.e"]),
    st.sampled_from(["", ":V1.0"]),
    st.sampled_from(["", f"@{DIGEST}"]),
).map("".join)


@settings(max_examples=500)
@given(WHOLE, st.integers(0, 30), st.integers(0, 2), st.text("a1A./:@_-[]?#%\\ \né", max_size=2))
def test_a_reference_with_a_slip_is_refused_or_stays_in_its_part_of_the_url(whole, position, dropped, added):
    text = whole[:position] + added + whole[position + dropped :]
    try:
        reference = Reference.parse(text)
    except InputError:
        assert text != whole
        return
    assert Reference.parse(str(reference)) == reference
    path = f"/v2/{reference.api_repository}/manifests/{reference.digest or reference.tag}"
    url = urlsplit(f"https://{reference.api_host}{path}")
    assert (url.netloc, url.path, url.username) == (reference.api_host, path, None)
    assert url.hostname.encode("idna")
    assert not {"", ".", ".."} & set(path.split("/")[1:])
