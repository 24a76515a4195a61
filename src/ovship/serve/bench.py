"""A load generator for any OpenAI endpoint. Each client sends its next request when the last has ended."""

import http.client
import itertools
import json
import math
import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from ovship import progress
from ovship.errors import InputError, OvshipError
from ovship.serve.workload import Workload

_PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "max": 100}


@dataclass(frozen=True)
class Sample:
    seconds: float
    first_token_seconds: float | None
    prompt_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class BenchResult:
    model: str
    requests: int
    failures: dict[str, int]
    seconds: float
    prompt_tokens: int
    output_tokens: int
    requests_per_second: float
    output_tokens_per_second: float
    total_tokens_per_second: float
    latency_ms: dict[str, dict[str, float]]


def percentiles(seconds: Iterable[float]) -> dict[str, float]:
    """In milliseconds, by nearest rank: each is a value that was measured."""
    ordered = sorted(seconds)
    return {name: ordered[math.ceil(len(ordered) * rank / 100) - 1] * 1000 for name, rank in _PERCENTILES.items()}


def _complaint(document: Any) -> str:
    error = document.get("error", document) if isinstance(document, dict) else document
    return str(error.get("message", error) if isinstance(error, dict) else error)[:300]


class Client:
    """On the standard library's connection, which takes the least processor time from a server beside it."""

    def __init__(self, url: str, api_key: str | None, timeout: float) -> None:
        try:
            parts = urlsplit(url)
            kind = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}[parts.scheme]
            if not parts.hostname or parts.username or parts.query:
                raise ValueError
            self._connection: http.client.HTTPConnection = kind(parts.hostname, parts.port, timeout=timeout)
        except (KeyError, ValueError, http.client.InvalidURL):
            raise InputError(
                "the URL must look like http://HOST:PORT/v1", hint="A key goes in --api-key-env."
            ) from None
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise InputError("the API key has characters that a header cannot carry")
        self._base, self._place, self._key = parts.path.rstrip("/") or "/v1", parts.netloc, api_key
        self._headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {api_key}"} if api_key else {}
        )

    def close(self) -> None:
        self._connection.close()

    def _failure(self, error: Exception) -> OvshipError:
        self.close()
        if isinstance(error, OvshipError):
            text = error.message
        elif isinstance(error, OSError | http.client.HTTPException):
            text = f"{self._place}: {getattr(error, 'strerror', None) or error}"
        else:
            text = "the reply is not in OpenAI's format"
        return OvshipError(text.replace(self._key, "***") if self._key else text)

    def _open(self, path: str, body: dict[str, Any] | None) -> http.client.HTTPResponse:
        data = json.dumps(body).encode() if body else None
        self._connection.request("POST" if body else "GET", f"{self._base}/{path}", data, self._headers)
        response = self._connection.getresponse()
        if response.status != 200:
            text = response.read(1 << 16).decode(errors="replace")
            try:
                text = _complaint(json.loads(text))
            except ValueError:
                text = text[:300]
            raise OvshipError(f"HTTP {response.status} from {self._base}/{path}: {text}")
        return response

    def first_model(self, task: str) -> str:
        try:
            listed = json.load(self._open("models", None))["data"]
            names = [str(card["id"]) for card in listed if card.get("task", task) == task]
        except _FAULTS as error:
            raise self._failure(error) from None
        if not names:
            raise InputError(f"the server lists no model for {task}", hint="Pass --model, or another --route.")
        return names[0]

    def measure(self, path: str, body: dict[str, Any]) -> Sample:
        began = time.perf_counter()
        try:
            response = self._open(path, body)
            first, usage = _read_stream(response) if body.get("stream") else (None, json.load(response)["usage"])
            # Reading by lines leaves a response of known length open, and the connection unfit for the next.
            response.read()
            tokens = int(usage["prompt_tokens"]), int(usage.get("completion_tokens", 0))
        except _FAULTS as error:
            raise self._failure(error) from None
        return Sample(time.perf_counter() - began, first and first - began, *tokens)


_FAULTS = (OvshipError, OSError, http.client.HTTPException, ValueError, LookupError, TypeError, AttributeError)


def _read_stream(lines: Iterable[bytes]) -> tuple[float | None, dict[str, Any]]:
    first, usage = None, None
    for line in lines:
        if not line.startswith(b"data:") or (data := line[5:].strip()) == b"[DONE]":
            continue
        chunk = json.loads(data)
        if chunk.get("error"):
            raise OvshipError(_complaint(chunk))
        usage = chunk.get("usage") or usage
        for choice in chunk.get("choices") or () if first is None else ():
            delta = choice.get("delta") or {}
            if choice.get("text") or delta.get("content") or delta.get("reasoning_content"):
                first = time.perf_counter()
    if usage is None:
        raise OvshipError("the stream ended without its token counts")
    return first, usage


def _summary(model: str, samples: Sequence[Sample], failures: Counter[str], seconds: float) -> BenchResult:
    timed = [(sample, first) for sample in samples if (first := sample.first_token_seconds) is not None]
    latencies = {
        "whole_request": [sample.seconds for sample in samples],
        "first_token": [first for _, first in timed],
        "each_later_token": [
            (sample.seconds - first) / (sample.output_tokens - 1) for sample, first in timed if sample.output_tokens > 1
        ],
    }
    prompt, output = sum(each.prompt_tokens for each in samples), sum(each.output_tokens for each in samples)
    return BenchResult(
        model,
        len(samples),
        dict(failures.most_common()),
        seconds,
        prompt,
        output,
        len(samples) / seconds,
        output / seconds,
        (prompt + output) / seconds,
        {name: percentiles(values) for name, values in latencies.items() if values},
    )


def run_bench(
    url: str, model: str | None, workload: Workload, api_key: str | None = None, prompts: Iterable[str] | None = None
) -> BenchResult:
    """The first prompt warms the server up, and is not counted."""
    texts = iter(prompts or workload.prompts())
    with closing(Client(url, api_key, workload.timeout)) as client:
        name = model or client.first_model("embeddings" if workload.route == "embeddings" else "text generation")
        client.measure(*workload.request(name, next(texts)))
    remaining, lock = itertools.islice(texts, workload.count), threading.Lock()
    samples: list[Sample] = []
    failures: list[str] = []

    def keep_asking() -> None:
        with closing(Client(url, api_key, workload.timeout)) as client:
            while True:
                with lock:
                    prompt = next(remaining, None)
                if prompt is None:
                    return
                try:
                    samples.append(client.measure(*workload.request(name, prompt)))
                except OvshipError as error:
                    failures.append(error.message)

    threads = [threading.Thread(target=keep_asking, daemon=True) for _ in range(workload.clients)]
    with progress.task(f"Sending {workload.count} requests to {name}"):
        began = time.perf_counter()
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return _summary(name, samples, Counter(failures), time.perf_counter() - began)
