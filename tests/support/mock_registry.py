"""A registry in memory that follows the distribution spec, and misbehaves where a test says so."""

import hashlib
import json
import re
import secrets
import socket
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

from support.servers import http_server

_ROUTE = re.compile(r"/v2/(.+?)/(blobs/uploads|blobs|manifests|referrers|tags)/(.*)")


def digest_of(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def hang_up(request):
    request.close_connection = True
    request.connection.shutdown(socket.SHUT_RDWR)


class MockRegistry:
    """`fault(request)` sees each request first, and returns true if it has dealt with it."""

    def __init__(self):
        self.host = None
        self.fault = lambda request: False
        self.blobs, self.manifests, self.uploads = {}, {}, {}
        self.log = []
        self.received = self.served = 0
        self.least_chunk = None
        self.ranges = True

    def count(self, method, part=""):
        return sum(logged == method and part in path for logged, path in self.log)

    def answer(self, request):
        self.log.append((request.command, request.path))
        if not self.fault(request):
            self.serve(request)

    def serve(self, request):
        url = urlsplit(request.path)
        if not (route := _ROUTE.fullmatch(url.path)):
            return request.reply(200, {})
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        return getattr(self, "_" + route[2].rpartition("/")[2])(request, route[1], route[3], query)

    def take(self, request, count=None):
        """Appends the body, or its start, to the request's upload."""
        body = request.read_body() if count is None else request.rfile.read(count)
        self.received += len(body)
        self.uploads[urlsplit(request.path).path.rpartition("/")[2]]["data"] += body

    def _progress(self, request, status, repository, key):
        # Only the newest location works, and it is relative.
        upload = self.uploads[key]
        upload["state"] = secrets.token_hex(4)
        headers = {"Location": f"/v2/{repository}/blobs/uploads/{key}?state={upload['state']}"}
        headers["Range"] = f"0-{max(len(upload['data']) - 1, 0)}"
        request.reply(
            status, headers=headers | ({"OCI-Chunk-Min-Length": self.least_chunk} if self.least_chunk else {})
        )

    def _uploads(self, request, repository, key, query):
        if request.command == "POST":
            if (mounted := self.blobs.get((query.get("from"), query.get("mount")))) is not None:
                self.blobs[repository, query["mount"]] = mounted
                return request.reply(201)
            self.uploads[key := secrets.token_hex(8)] = {"data": bytearray()}
            return self._progress(request, 202, repository, key)
        if key not in self.uploads:
            request.read_body()
            return request.reply(404, {"errors": [{"code": "BLOB_UPLOAD_UNKNOWN", "message": "unknown"}]})
        upload = self.uploads[key]
        if request.command == "GET":
            return self._progress(request, 204, repository, key)
        if request.command == "DELETE":
            del self.uploads[key]
            return request.reply(204)
        start = request.headers.get("Content-Range", "").partition("-")[0]
        if query.get("state") != upload["state"] or (request.command == "PATCH" and start != str(len(upload["data"]))):
            request.read_body()
            return request.reply(416)
        self.take(request)
        if request.command == "PATCH":
            return self._progress(request, 202, repository, key)
        if digest_of(content := bytes(self.uploads.pop(key)["data"])) != query["digest"]:
            return request.reply(400, {"errors": [{"code": "DIGEST_INVALID", "message": "wrong digest"}]})
        self.blobs[repository, query["digest"]] = content
        return request.reply(201)

    def _blobs(self, request, repository, digest, _):
        if (content := self.blobs.get((repository, digest))) is None:
            return request.reply(404)
        start = int(request.headers.get("Range", "bytes=0-")[6:-1]) if self.ranges else 0
        self.served += len(content) - start if request.command == "GET" else 0
        return request.reply(206 if start else 200, content[start:])

    def _manifests(self, request, repository, name, _):
        if request.command != "PUT":
            if (repository, name) not in self.manifests:
                return request.reply(404)
            content = self.manifests[repository, name]
            return request.reply(200, content, {"Content-Type": json.loads(content)["mediaType"]})
        document = json.loads(content := request.read_body())
        parts = document.get("manifests") or [document["config"], *document["layers"]]
        if not all((repository, part["digest"]) in self.blobs.keys() | self.manifests.keys() for part in parts):
            return request.reply(400, {"errors": [{"code": "MANIFEST_BLOB_UNKNOWN", "message": "a part is missing"}]})
        self.manifests[repository, name] = self.manifests[repository, digest_of(content)] = content
        return request.reply(
            201, headers={"OCI-Subject": document["subject"]["digest"]} if "subject" in document else {}
        )

    def _referrers(self, request, repository, digest, query):
        documents = [
            (name, len(text), json.loads(text)) for (own, name), text in self.manifests.items() if own == repository
        ]
        found = [
            {"mediaType": document["mediaType"], "digest": name, "size": size, "artifactType": document["artifactType"]}
            for name, size, document in documents
            if document.get("subject", {}).get("digest") == digest
        ]
        # The first page is empty, so only a client that follows the link finds anything.
        link = {} if query else {"Link": f'</v2/{repository}/referrers/{digest}?page=2>; rel="next"'}
        request.reply(200, {"schemaVersion": 2, "manifests": found if query else []}, headers=link)

    def _tags(self, request, repository, *_):
        tags = [name for own, name in self.manifests if own == repository and ":" not in name]
        request.reply(200 if tags else 404, {"tags": tags})


@contextmanager
def mock_registry():
    registry = MockRegistry()
    with http_server(registry.answer) as registry.host:
        yield registry
