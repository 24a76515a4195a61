"""The table of routes, and those that run no model."""

import base64
import hashlib
import re
import time
from collections.abc import Mapping
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from ovship import __version__, places
from ovship.engine.loading import TASKS
from ovship.errors import OvshipError
from ovship.files import read_text
from ovship.serve import audio, chat, completions, images, responses, retrieval
from ovship.serve.exchange import Endpoint, Handler, Service, error_response, json_response
from ovship.serve.failures import ApiError

_MODEL_ROUTES: Mapping[str, Handler] = {
    "chat/completions": chat.chat_completions,
    "completions": completions.completions,
    "responses": responses.responses,
    "embeddings": retrieval.embeddings,
    "rerank": retrieval.rerank,
    "tokenize": retrieval.tokenize,
    "audio/transcriptions": audio.transcriptions,
    "audio/translations": audio.translations,
    "audio/speech": audio.speech,
    "images/generations": images.generations,
    "images/edits": images.edits,
}


async def _describe_failure(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = ApiError(error.status_code, f"{request.method} {request.scope['path']:.200}: {error.detail}")
    return error_response(error if isinstance(error, OvshipError) else OvshipError("the server failed; see its log"))


def _page() -> tuple[str, dict[str, str]]:
    """Its policy allows its own script and style, and no other source."""
    html = read_text(places.templates() / "chat.html")
    allowed = [
        f"{tag}-src 'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
        for tag, text in re.findall(r"<(script|style)>(.*?)</\1>", html, re.DOTALL)
    ]
    policy = ["default-src 'none'", "connect-src 'self'", "img-src data:", "frame-ancestors 'none'", *allowed]
    return html, {"Content-Security-Policy": "; ".join(policy)}


class _Status:
    def __init__(self, service: Service) -> None:
        self._service, self._catalog = service, service.catalog
        self._started = int(time.time())
        self._html, self._page_headers = _page()

    def _card(self, name: str) -> dict[str, Any]:
        runner = self._catalog.runner(name)
        task = TASKS[runner.model.graph.calculator].label
        card = {"id": name, "object": "model", "created": self._started, "owned_by": "ovship"}
        return card | {"task": task, "device": runner.placement.device}

    async def models(self, request: Request) -> Response:
        self._service.authorize(request.scope)
        states = self._catalog.states()
        loaded = [name for name, state in states.items() if state == ("AVAILABLE", None)]
        if not loaded and any(state == "LOADING" for state, _ in states.values()):
            raise ApiError(503, "the models are loading", code="model_loading")
        names = [each for name in loaded for each in (name, *self._catalog.slots[name].aliases)]
        return json_response({"object": "list", "data": [self._card(name) for name in dict.fromkeys(names)]})

    async def model(self, request: Request) -> Response:
        self._service.authorize(request.scope)
        return json_response(self._card(request.path_params["name"]))

    async def config(self, _: Request) -> Response:
        def versions(state: str, problem: str | None) -> dict[str, Any]:
            status = {"error_code": "UNKNOWN" if problem else "OK", "error_message": problem or "OK"}
            return {"model_version_status": [{"version": "1", "state": state, "status": status}]}

        return json_response({name: versions(*state) for name, state in self._catalog.states().items()})

    async def reload(self, request: Request) -> Response:
        self._service.authorize(request.scope)
        await self._catalog.reload(retry_failed=True)
        return await self.config(request)

    async def live(self, _: Request) -> Response:
        return Response()

    async def ready(self, _: Request) -> Response:
        return Response(status_code=200 if self._catalog.is_ready else 503)

    async def model_ready(self, request: Request) -> Response:
        self._catalog.runner(request.path_params["name"])
        return Response()

    async def server(self, _: Request) -> Response:
        return json_response({"name": "ovship", "version": __version__, "extensions": []})

    async def metrics(self, _: Request) -> Response:
        metrics = self._service.metrics
        metrics.in_progress.set(self._service.requests)
        ready = {name: state == ("AVAILABLE", None) for name, state in self._catalog.states().items()}
        return Response(metrics.render(ready), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def page(self, _: Request) -> Response:
        return HTMLResponse(self._html, headers=self._page_headers)


def create_app(service: Service) -> Starlette:
    status = _Status(service)
    routes = []
    for prefix in ("/v3", "/v1"):
        routes += [
            Route(f"{prefix}/{name}", Endpoint(service, name, handler), methods=["POST"])
            for name, handler in _MODEL_ROUTES.items()
        ]
        # A name may hold a slash, whether or not the client encodes it.
        routes += [Route(f"{prefix}/models", status.models), Route(f"{prefix}/models/{{name:path}}", status.model)]
    routes += [
        Route("/v1/config", status.config),
        Route("/v1/config/reload", status.reload, methods=["POST"]),
        Route("/v2", status.server),
        Route("/v2/health/live", status.live),
        Route("/v2/health/ready", status.ready),
        Route("/v2/models/{name:path}/versions/1/ready", status.model_ready),
        Route("/v2/models/{name:path}/ready", status.model_ready),
        Route("/metrics", status.metrics),
        Route("/", status.page),
    ]
    handlers = dict.fromkeys((HTTPException, OvshipError, Exception), _describe_failure)
    return Starlette(routes=routes, exception_handlers=handlers)
