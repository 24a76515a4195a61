import sys
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from ovship import api
from ovship.cli.options import Device, Servable
from ovship.cli.output import Output, remark, say
from ovship.errors import InputError

if TYPE_CHECKING:
    from ovship.engine.text import Message, Sampling, TextEngine


def run(
    out: Output,
    what: Servable,
    store: api.StoreOptions,
    prompt: Annotated[
        str | None, typer.Argument(metavar="[PROMPT]", help="Default: standard input, or a chat on a terminal.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="Which model, if there are several.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="Default: the rest of the context.")] = None,
    temperature: Annotated[float, typer.Option(min=0, max=2, help="0 takes the likeliest token.")] = 0.0,
    device: Device = None,
) -> None:
    """Answer one prompt, or chat in the terminal."""
    from ovship.engine.loading import choose_model, load_engine, text_models

    if prompt is None and not sys.stdin.isatty():
        prompt = sys.stdin.read().strip()
    if prompt == "" or (prompt is None and out.as_json):
        raise InputError("there is no prompt", hint="Give it as an argument, or on standard input.")
    engine = load_engine(choose_model(text_models(api.locate(what, store=store)), model), device)
    from ovship.engine.text import Sampling

    sampling = Sampling(max_tokens=max_tokens, temperature=temperature)
    if prompt is None:
        _chat(out, engine, sampling)
    else:
        _answer(out, engine, [{"role": "user", "content": prompt}], sampling)


def _answer(out: Output, engine: "TextEngine", messages: list["Message"], sampling: "Sampling") -> str:
    if engine.has_chat_template:
        generation = engine.submit_chat(messages, sampling)
    else:
        generation = engine.submit_text(messages[-1]["content"], sampling)
    text = ""
    with closing(engine.drain(generation)) as pieces:
        for piece in pieces:
            text += piece
            if not out.as_json:
                say(piece, end="")
    out.result({"model": engine.name, "text": text, "finish_reason": generation.finish_reason}, "")
    return text


def _chat(out: Output, engine: "TextEngine", sampling: "Sampling") -> None:
    remark(f"Chatting with {engine.name}. Ctrl-D ends the chat.")
    history: list[Message] = []
    while True:
        try:
            question = {"role": "user", "content": input("> ")}
        except EOFError:
            say("")
            return
        if not question["content"].strip():
            continue
        try:
            history += [
                question,
                {"role": "assistant", "content": _answer(out, engine, [*history, question], sampling)},
            ]
        except InputError as error:
            remark(f"error: {error.message}. The chat starts afresh.")
            history.clear()
