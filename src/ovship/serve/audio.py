"""Transcriptions, translations and speech."""

from collections.abc import AsyncGenerator
from typing import Any, Literal, Self

from pydantic import Field, StrictBytes, model_validator
from starlette.responses import PlainTextResponse, Response

from ovship.engine.jobs import Delta, Done, SpeechJob, Transcript, TranscriptionJob
from ovship.serve import wire
from ovship.serve.exchange import Exchange, Stream, event, json_response
from ovship.serve.runner import Events

_MEDIA_TYPES = {"wav": "audio/wav", "flac": "audio/flac", "mp3": "audio/mpeg", "opus": "audio/ogg", "pcm": "audio/pcm"}


class TranscriptionRequest(wire.ModelRequest):
    file: StrictBytes
    language: str | None = Field(None, max_length=16)
    prompt: str | None = Field(None, max_length=10_000)
    temperature: float = Field(0, ge=0, le=2)
    response_format: Literal["json", "text", "verbose_json", "srt", "vtt"] = "json"
    granularities: list[Literal["word", "segment"]] = Field([], alias="timestamp_granularities[]")
    stream: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.stream and (self.granularities or self.response_format not in ("json", "text")):
            raise ValueError("timestamps are not supported with stream")
        if self.granularities and self.response_format not in ("json", "verbose_json"):
            raise ValueError("timestamp_granularities need a JSON response_format")
        return self


class SpeechRequest(wire.ModelRequest):
    input: str = Field(pattern=r"\S", max_length=4096)
    voice: str | None = Field(None, max_length=200)
    language: str | None = Field(None, max_length=16)
    speed: float = 1.0
    response_format: Literal["wav", "flac", "mp3", "opus", "pcm"] = "wav"
    stream_format: Literal["audio"] = "audio"


def subtitles(transcript: Transcript, kind: str) -> str:
    def clock(seconds: float) -> str:
        minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
        text = f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
        return text.replace(".", ",") if kind == "srt" else text

    def line(text: str) -> str:
        text = " ".join(text.split())
        return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;") if kind == "vtt" else text

    cues = [
        f"{number}\n{clock(start)} --> {clock(end)}\n{line(text)}\n\n"
        for number, (start, end, text) in enumerate(transcript.segments, 1)
    ]
    return ("WEBVTT\n\n" if kind == "vtt" else "") + "".join(cues)


async def _text_events(events: Events) -> AsyncGenerator[bytes]:
    is_first, space = True, ""
    async for item in events:
        if isinstance(item, Delta):
            # Without the space at both ends, like the plain reply.
            text = item.content.lstrip() if is_first else space + item.content
            space = text[len(text.rstrip()) :]
            if text.strip():
                is_first = False
                yield event({"type": "transcript.text.delta", "delta": text.rstrip()})
        elif isinstance(item, Done):
            yield event({"type": "transcript.text.done", "text": item.result.text.strip()})


async def _transcribe(exchange: Exchange, *, translate: bool) -> Response | Stream:
    asked = await TranscriptionRequest.from_form(exchange)
    kind = asked.response_format
    job = TranscriptionJob(
        audio=asked.file,
        translate=translate,
        language=asked.language,
        prompt=asked.prompt,
        temperature=asked.temperature,
        segments="segment" in asked.granularities or (kind not in ("json", "text") and not asked.granularities),
        words="word" in asked.granularities,
        stream=asked.stream,
    )
    if asked.stream:
        events = exchange.start(asked.model, job)
        await anext(events)
        return Stream(_text_events(events))
    transcript: Transcript = await exchange.result(asked.model, job)
    if kind == "text":
        return PlainTextResponse(transcript.text.strip() + "\n")
    if kind in ("srt", "vtt"):
        return PlainTextResponse(subtitles(transcript, kind), media_type="text/vtt" if kind == "vtt" else None)
    document: dict[str, Any] = {"text": transcript.text.strip()}
    if kind == "verbose_json":
        task = "translate" if translate else "transcribe"
        document |= {"task": task, "language": transcript.language, "duration": transcript.seconds}
    if job.segments:
        document["segments"] = [
            {"id": index, "start": round(start, 3), "end": round(end, 3), "text": text}
            for index, (start, end, text) in enumerate(transcript.segments)
        ]
    if job.words:
        document["words"] = [
            {"word": word, "start": round(start, 3), "end": round(end, 3)} for start, end, word in transcript.words
        ]
    return json_response(document)


async def transcriptions(exchange: Exchange) -> Response | Stream:
    return await _transcribe(exchange, translate=False)


async def translations(exchange: Exchange) -> Response | Stream:
    return await _transcribe(exchange, translate=True)


async def speech(exchange: Exchange) -> Response:
    asked = SpeechRequest.from_json(exchange)
    job = SpeechJob(asked.input, asked.voice, asked.response_format, asked.speed, asked.language)
    return Response(await exchange.result(asked.model, job), media_type=_MEDIA_TYPES[asked.response_format])
