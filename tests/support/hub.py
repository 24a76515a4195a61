"""A Hub on loopback that holds one folder, for what the real one cannot be asked: gates, tokens and faults."""

import hashlib
import re
from contextlib import contextmanager
from urllib.parse import urlsplit

from support.servers import http_server

COMMIT = "c0ffee" + "0" * 34
TOKEN = "hf_test_token"


@contextmanager
def mock_hub(folder, cache):
    """Serves `acme/open`, and `acme/gated` to `TOKEN`. Yields the client's settings, and the files fetched."""
    fetched = []

    def describe(path):
        return {"type": "file", "path": path.name, "size": path.stat().st_size, "oid": etag(path)}

    def etag(path):
        return hashlib.sha1(path.read_bytes()).hexdigest()

    def answer(request):
        found = re.fullmatch(r"(/api/models)?/acme/(\w+)(?:/(\w+)/([^/]+)/?(.*))?", urlsplit(request.path).path)
        is_api, name, verb, revision, file = found.groups() if found else (None,) * 5
        if name not in ("open", "gated"):
            return request.reply(404, headers={"X-Error-Code": "RepoNotFound"})
        if name == "gated" and request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return request.reply(401, headers={"X-Error-Code": "GatedRepo"})
        if revision not in (None, "main", COMMIT):
            return request.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        files = sorted(folder.iterdir())
        if verb == "tree":
            return request.reply(200, [describe(path) for path in files])
        if is_api:
            siblings = [{"rfilename": path.name, "size": path.stat().st_size} for path in files]
            return request.reply(200, {"id": f"acme/{name}", "sha": COMMIT, "siblings": siblings})
        if not (folder / file).is_file():
            return request.reply(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        content, headers = (folder / file).read_bytes(), {"X-Repo-Commit": COMMIT, "ETag": f'"{etag(folder / file)}"'}
        if part := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", "")):
            return request.reply(206, content[int(part[1]) : int(part[2]) + 1], headers)
        if request.command == "GET":
            fetched.append(file)
        return request.reply(200, content, headers)

    with http_server(answer) as host:
        yield {"HF_ENDPOINT": f"http://{host}", "HF_HOME": str(cache), "HF_HUB_CACHE": str(cache / "hub")}, fetched
