"""From a chat or a text to what the pipeline takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ovship.engine.jobs import Chat
from ovship.engine.pictures import MAX_PIXELS, open_picture, to_tensor
from ovship.engine.templates import render
from ovship.engine.tokens import require_known_ids
from ovship.errors import InputError, root_cause
from ovship.files import read_json, read_text

# Few tokens are longer, so a longer prompt is refused without the wait for its tokenization.
_MAX_CHARACTERS_PER_TOKEN = 32
_IMAGE_TAG = "<ov_genai_image_"
_MAX_IMAGES = 64


@dataclass(frozen=True)
class Prompt:
    text: str
    ids: list[int]
    """Of the text alone."""
    images: Sequence[Any] = ()


def _tool_template(folder: Path, tokenizer_config: Mapping[str, Any]) -> str | None:
    """Some checkpoints keep a second template for chats with functions."""
    if (path := folder / "additional_chat_templates" / "tool_use.jinja").is_file():
        return read_text(path)
    listed = tokenizer_config.get("chat_template")
    named = {entry.get("name"): entry.get("template") for entry in listed} if isinstance(listed, list) else {}
    return named.get("tool_use")


class Prompter:
    def __init__(
        self, tokenizer: Any, folder: Path, *, context: int, vocabulary_size: int, sees: bool, uses_jinja: bool
    ) -> None:
        self._tokenizer, self._uses_jinja = tokenizer, uses_jinja
        self._context, self._vocabulary_size, self._sees = context, vocabulary_size, sees
        config = read_json(path) if (path := folder / "tokenizer_config.json").is_file() else {}
        self._tool_template = _tool_template(folder, config)
        named = {name: value.get("content") if isinstance(value, dict) else value for name, value in config.items()}
        self._special_tokens = {"bos_token": tokenizer.get_bos_token(), "eos_token": tokenizer.get_eos_token()} | {
            name: value for name, value in named.items() if name.endswith("_token") and isinstance(value, str)
        }
        # As in OVMS, the file beats the copy in the tokenizer's IR.
        path = folder / "chat_template.jinja"
        self.template: str = read_text(path) if path.is_file() else tokenizer.get_original_chat_template()

    @property
    def tool_template(self) -> str:
        return self._tool_template or self.template

    def prepare(self, asked: Chat | str | list[int]) -> Prompt:
        if isinstance(asked, Chat):
            # The template has written the special tokens.
            prompt = self._encode(*self._render(asked), add_special_tokens=False)
        elif isinstance(asked, str):
            prompt = self._encode(asked, [], add_special_tokens=True)
        elif self._sees:
            raise InputError("a vision model takes its prompt as text, not as tokens")
        else:
            require_known_ids(asked, self._vocabulary_size)
            prompt = Prompt("", asked)
        if not prompt.ids:
            raise InputError("the prompt is empty")
        return prompt

    def _encode(self, text: str, images: list[Any], *, add_special_tokens: bool) -> Prompt:
        if len(text) > self._context * _MAX_CHARACTERS_PER_TOKEN:
            raise InputError(f"the prompt has {len(text)} characters, and the context is {self._context} tokens")
        if self._sees:
            if text.count(_IMAGE_TAG) != len(images):
                raise InputError(f"the text may not contain {_IMAGE_TAG}, and the chat template must keep every image")
            # The vision pipeline tokenizes by itself, with special tokens: the first must not be doubled.
            opening = self._tokenizer.encode("a").input_ids.data[0, 0]
            if opening == self._tokenizer.get_bos_token_id():
                text = text.removeprefix(self._tokenizer.get_bos_token())
            add_special_tokens = True
        ids = self._tokenizer.encode(text, add_special_tokens=add_special_tokens).input_ids.data[0].tolist()
        return Prompt(text, ids, images)

    def _render(self, chat: Chat) -> tuple[str, list[Any]]:
        if not self.template:
            raise InputError(
                "the model has no chat template", hint="Use completions, or export an instruction-tuned model."
            )
        is_settable = "reasoning_effort" in self.template or "enable_thinking" in self.template
        if chat.template_values.get("reasoning_effort", "none") != "none" and not is_settable:
            raise InputError("a reasoning effort is not supported: the chat template has no such setting")
        images: list[Any] = []
        messages = [{**message, "content": self._flatten(message["content"], images)} for message in chat.messages]
        functions = chat.tools.functions if chat.tools else ()
        tools = [{"type": "function", "function": dict(function)} for function in functions]
        template = self.tool_template if tools else self.template
        try:
            if self._uses_jinja:
                values = {**self._special_tokens, **chat.template_values, "messages": messages, "tools": tools or None}
                return render(template, values), images
            # Its own choice of template is made to suit a vision model, whose images are tags in the text.
            own = "" if template == self._tokenizer.get_original_chat_template() or self._sees else template
            extra = dict(chat.template_values)
            return self._tokenizer.apply_chat_template(messages, True, own, tools or None, extra), images
        except Exception as error:  # a template is a program, and fails like one
            raise InputError(f"the chat template refused these messages: {root_cause(str(error))}") from None

    def _flatten(self, content: str | Sequence[str | bytes], images: list[Any]) -> str:
        if isinstance(content, str):
            return content
        texts = []
        for part in content:
            if isinstance(part, str):
                texts.append(part)
                continue
            if not self._sees:
                raise InputError("the model takes no images")
            if len(images) == _MAX_IMAGES:
                raise InputError(f"a request may have {_MAX_IMAGES} images")
            texts.append(f"{_IMAGE_TAG}{len(images)}>")
            images.append(to_tensor(open_picture(part, MAX_PIXELS - sum(image.size // 3 for image in images))))
        return "\n".join(texts)
