"""Embeddings, rerank and tokenize."""

import base64
import struct
from typing import Annotated, Any, Literal

from pydantic import Field
from starlette.responses import Response

from ovship.engine.jobs import EmbeddingJob, Embeddings, RerankJob, TokenizeJob
from ovship.serve import wire
from ovship.serve.completions import TokenIds
from ovship.serve.exchange import Exchange, json_response

_MAX_INPUTS = 2048


class EmbeddingRequest(wire.ModelRequest):
    input: (
        str
        | Annotated[list[str], wire.items(_MAX_INPUTS)]
        | TokenIds
        | Annotated[list[TokenIds], wire.items(_MAX_INPUTS)]
    )
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = Field(None, gt=0)


class Document(wire.Strict):
    text: str


class RerankRequest(wire.ModelRequest):
    query: str
    documents: Annotated[list[str | Document], wire.items(100_000)]
    top_n: int | None = Field(None, gt=0)
    return_documents: bool = False


class TokenizeRequest(wire.ModelRequest):
    text: str | Annotated[list[str], wire.items(_MAX_INPUTS)]
    max_length: int | None = Field(None, gt=0, lt=2**31)
    pad_to_max_length: bool = False
    padding_side: Literal["left", "right"] = "right"
    add_special_tokens: bool | None = None


async def embeddings(exchange: Exchange) -> Response:
    asked = EmbeddingRequest.from_json(exchange)
    inputs: Any = [asked.input] if isinstance(asked.input, str) or isinstance(asked.input[0], int) else asked.input
    result: Embeddings = await exchange.result(asked.model, EmbeddingJob(inputs, asked.dimensions))

    def encoded(vector: bytes) -> str | tuple[float, ...]:
        if asked.encoding_format == "base64":
            return base64.b64encode(vector).decode()
        return struct.unpack(f"<{len(vector) // 4}f", vector)

    data = [{"object": "embedding", "index": at, "embedding": encoded(each)} for at, each in enumerate(result.vectors)]
    usage = {"prompt_tokens": result.tokens, "total_tokens": result.tokens}
    return json_response({"object": "list", "model": asked.model, "data": data, "usage": usage})


async def rerank(exchange: Exchange) -> Response:
    asked = RerankRequest.from_json(exchange)
    texts = [document if isinstance(document, str) else document.text for document in asked.documents]
    scores: list[float] = await exchange.result(asked.model, RerankJob(asked.query, texts))
    results = [
        {"index": index, "relevance_score": scores[index]}
        | ({"document": {"text": texts[index]}} if asked.return_documents else {})
        for index in sorted(range(len(texts)), key=lambda index: -scores[index])[: asked.top_n]
    ]
    return json_response({"results": results})


async def tokenize(exchange: Exchange) -> Response:
    asked = TokenizeRequest.from_json(exchange)
    texts = [asked.text] if isinstance(asked.text, str) else asked.text
    side = asked.padding_side if asked.pad_to_max_length else None
    rows = await exchange.result(asked.model, TokenizeJob(texts, asked.add_special_tokens, asked.max_length, side))
    return json_response({"tokens": rows[0] if isinstance(asked.text, str) else rows})
