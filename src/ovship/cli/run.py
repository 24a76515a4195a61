import sys
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, cast

import typer

from ovship import api, progress
from ovship.cli.options import Device, Servable
from ovship.cli.output import Output, remark, say
from ovship.errors import InputError

if TYPE_CHECKING:
    from ovship.engine.jobs import Message, Sampling
    from ovship.engine.text import TextEngine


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
    """Answer one prompt, or chat in the terminal.

    Example: ovship run models "What is the capital of France?"
    """
    from ovship.engine.jobs import Sampling
    from ovship.engine.loading import choose_text_model, describe, load_engine
    from ovship.engine.placement import Planner

    if prompt is None and not sys.stdin.isatty():
        prompt = sys.stdin.read().strip()
    if prompt == "" or (prompt is None and out.as_json):
        raise InputError("there is no prompt", hint="Give it as an argument, or on standard input.")
    chosen = choose_text_model(api.locate(what, store=store), model)
    placement = Planner(device, one_sequence=True).place(chosen)
    with progress.task(f"Loading {describe(chosen, placement)}"):
        engine = cast("TextEngine", load_engine(chosen, placement))
    sampling = Sampling(max_tokens=max_tokens, temperature=temperature)
    if prompt is None:
        _chat(out, engine, sampling)
    else:
        _answer(out, engine, [{"role": "user", "content": prompt}], sampling)


def _answer(out: Output, engine: "TextEngine", messages: list["Message"], sampling: "Sampling") -> str:
    from ovship.engine.jobs import Chat, TextJob

    job = TextJob([Chat(messages) if engine.has_chat_template else messages[-1]["content"]], sampling, stream=True)
    text, reasoning, finish_reason = "", "", None
    with closing(engine.answer(job)) as deltas:
        for delta in deltas:
            if not out.as_json:
                say(
                    delta.reasoning + ("\n\n" if reasoning and delta.content and not text else "") + delta.content,
                    end="",
                )
            text, reasoning, finish_reason = text + delta.content, reasoning + delta.reasoning, delta.finish_reason
    out.result({"model": engine.name, "text": text, "reasoning": reasoning, "finish_reason": finish_reason}, "")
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
