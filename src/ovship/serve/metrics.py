"""Prometheus metrics. Labels hold only loaded models and known routes, so a client cannot add series."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from ovship.engine.jobs import Activity

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()

        def gauge(name: str, text: str) -> Gauge:
            return Gauge(f"ovship_{name}", text, ["model"], registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"ovship_{name}", text, ["model", *labels], registry=registry)

        def histogram(name: str, text: str, *labels: str) -> Histogram:
            return Histogram(f"ovship_{name}", text, ["model", *labels], registry=registry, buckets=_SECONDS)

        self._requests = counter("requests", "Answered requests; 499 means that the client left", "route", "status")
        self._durations = histogram("request_duration_seconds", "From a request's start to its reply's end", "route")
        self._first_tokens = histogram("time_to_first_token_seconds", "Including the wait in the queue")
        self._prompt_tokens = counter("prompt_tokens", "Tokens given to the model")
        self._generated_tokens = counter("generated_tokens", "Tokens generated")
        self._running = gauge("sequences_running", "Sequences or jobs in the runtime")
        self._waiting = gauge("sequences_waiting", "Sequences or jobs in the queue")
        self._cache_usage = gauge("kv_cache_usage_ratio", "The part of the KV cache that running sequences hold")
        self._cache_tokens = gauge("kv_cache_capacity_tokens", "Tokens that the KV cache can hold")
        self._ready = gauge("model_ready", "1 if the model takes requests")
        self.in_progress = Gauge("ovship_requests_in_progress", "Counted against --max-requests", registry=registry)

    def count_request(self, model: str, route: str, status: int, seconds: float) -> None:
        self._requests.labels(model, route, status).inc()
        if status == 200:
            self._durations.labels(model, route).observe(seconds)

    def follow(self, model: str, cache_tokens: int) -> Callable[[Activity], None]:
        self._cache_tokens.labels(model).set(cache_tokens)
        running, waiting, usage = (gauge.labels(model) for gauge in (self._running, self._waiting, self._cache_usage))
        prompt, generated = self._prompt_tokens.labels(model), self._generated_tokens.labels(model)
        first_tokens = self._first_tokens.labels(model)

        def record(activity: Activity) -> None:
            running.set(activity.running)
            waiting.set(activity.waiting)
            usage.set(activity.cache_usage)
            prompt.inc(activity.prompt_tokens)
            generated.inc(activity.generated_tokens)
            for seconds in activity.first_token_seconds:
                first_tokens.observe(seconds)

        return record

    def render(self, ready: dict[str, bool]) -> bytes:
        self._ready.clear()
        for model, is_ready in ready.items():
            self._ready.labels(model).set(is_ready)
        return generate_latest(self._registry)
