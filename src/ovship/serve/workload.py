"""The requests that `ovship bench` sends."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from ovship.errors import InputError

Route = Literal["chat", "completions", "embeddings"]
# Common enough to be one token each, after a space, in every usual vocabulary.
_WORDS = """time year people way day man thing world life hand part child eye place work week case point company number
group problem fact water room mother area money story month book job word business issue side kind head house service
friend father power hour game line end member law car city name team minute idea body back face level office door health
person art war history party result change morning reason research girl moment air teacher force food music paper river
light road table window field tree fire night street school state family student country"""


@dataclass(frozen=True, kw_only=True)
class Workload:
    route: Route = "chat"
    clients: int = 16
    requests: int | None = None
    input_tokens: int = 128
    output_tokens: int = 32
    shared_tokens: int = 0
    ignore_eos: bool = True
    seed: int | None = None
    timeout: float = 600

    def __post_init__(self) -> None:
        if self.shared_tokens >= self.input_tokens:
            raise InputError(f"--shared-tokens is {self.shared_tokens}, and a prompt has only {self.input_tokens}")

    @property
    def count(self) -> int:
        return self.requests or 4 * self.clients

    def prompts(self) -> Iterator[str]:
        """Endless, and distinct past the shared part, so that a prefix cache gains only what it should."""
        chance, words = random.Random(self.seed), _WORDS.split()
        shared = chance.choices(words, k=self.shared_tokens)
        while True:
            yield " ".join(shared + chance.choices(words, k=self.input_tokens - self.shared_tokens))

    def request(self, model: str, prompt: str) -> tuple[str, dict[str, Any]]:
        """The path below the base URL, and the body."""
        if self.route == "embeddings":
            return "embeddings", {"model": model, "input": prompt, "encoding_format": "base64"}
        body = {
            "model": model,
            "max_tokens": self.output_tokens,
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True},
        } | ({"ignore_eos": True} if self.ignore_eos else {})
        if self.route == "completions":
            return "completions", body | {"prompt": prompt}
        return "chat/completions", body | {"messages": [{"role": "user", "content": prompt}]}
