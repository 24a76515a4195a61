"""Text generation. The runtime schedules the tokens; this admits sequences, and follows each to its end."""

import time
from collections import deque
from collections.abc import Generator
from dataclasses import dataclass, field

from ovship.engine.calls import FORMATS, CallFormat, detect_format
from ovship.engine.generation import Generation
from ovship.engine.grammar import Grammars, grammar_of
from ovship.engine.jobs import Activity, Chat, Delta, Done, Event, TextJob, TokenizeJob, Tools, Usage
from ovship.engine.parsing import THINK, ReplyParser
from ovship.engine.placement import Placement
from ovship.engine.prompts import Prompt, Prompter
from ovship.engine.text_model import TextModel
from ovship.engine.tokens import Vocabulary, tokenize
from ovship.errors import InputError, OvshipError, root_cause
from ovship.repository.models import ServedModel

# Cache kept free for each running reply. Past it, the runtime sets a sequence aside and computes it again.
_RESERVED_REPLY_TOKENS = 256
_BLOCK_SLACK_TOKENS = 32
_IMAGE_TAG_TOKENS = 20
# Sending a chunk takes a core from the step. So where many fast streams run, a chunk holds a few tokens.
_CHUNK_SECONDS_PER_STREAM, _MAX_CHUNK_SECONDS = 0.004, 0.1


@dataclass
class _Request:
    key: int
    job: TextJob
    prompt_tokens: int = 0
    generations: list[Generation] = field(default_factory=list)
    unfinished: int = 0
    has_begun: bool = False


def _cache_claim(generation: Generation) -> int:
    reply = min(generation.max_tokens, generation.completion_tokens + _RESERVED_REPLY_TOKENS)
    return generation.prompt_tokens + reply + _BLOCK_SLACK_TOKENS


class TextEngine:
    def __init__(self, model: ServedModel, placement: Placement) -> None:
        self.name = model.name
        self._model = text = TextModel(model, placement)
        self._pipeline = text.pipeline
        tokenizer = self._pipeline.tokenizer
        self._prompter = Prompter(
            tokenizer,
            model.folder,
            context=text.context,
            vocabulary_size=text.vocabulary_size,
            sees=text.sees,
            uses_jinja=not text.sees and text.options.get("chat_template_mode") != "MINJA",
        )
        self._vocabulary = Vocabulary(tokenizer)
        self._grammars = Grammars(tokenizer)
        # One release had a single field for both, where qwen3 meant Hermes calls too.
        combined = text.options.get("response_parser")
        named = text.options.get("tool_parser") or ("hermes3" if combined == "qwen3" else combined)
        self._call_format = named or detect_format(self._prompter.tool_template)
        reasoning = text.options.get("reasoning_parser") or ("qwen3" if combined == "qwen3" else None)
        self._may_think = reasoning != "none" and (bool(reasoning) or THINK in self._prompter.template)
        self._requests: dict[int, _Request] = {}
        self._waiting: deque[tuple[Generation, _Request]] = deque()
        self._running: dict[Generation, _Request] = {}
        self._activity = Activity()
        self._streamed_at = 0.0

    @property
    def has_chat_template(self) -> bool:
        return bool(self._prompter.template)

    @property
    def is_busy(self) -> bool:
        return bool(self._requests) or self._pipeline.is_busy

    def tokenize(self, job: TokenizeJob) -> list[list[int]]:
        return tokenize(self._pipeline.tokenizer, job, special_by_default=True)

    def submit(self, key: int, job: TextJob) -> None:
        if job.choices > self._model.max_choices:
            raise InputError(f"n is {job.choices}, and the graph's best_of_limit is {self._model.max_choices}")
        request = _Request(key, job)
        for asked in job.prompts:
            self._add_choices(request, asked)
        request.unfinished = len(request.generations)
        self._requests[key] = request
        self._waiting.extend((generation, request) for generation in request.generations)

    def _add_choices(self, request: _Request, asked: Chat | str | list[int]) -> None:
        job, model = request.job, self._model
        is_chat = isinstance(asked, Chat)
        tools = asked.tools if isinstance(asked, Chat) else None
        form = self._form() if tools else None
        prompt = self._prompter.prepare(asked)
        # The text alone may be too long, which is quicker to find than its images' tokens.
        if len(prompt.ids) - _IMAGE_TAG_TOKENS * len(prompt.images) > model.context:
            model.reply_limit(len(prompt.ids), job.sampling)
        try:
            prompt_tokens = self._pipeline.count_tokens(prompt, model.config(job.sampling, 1))
        except RuntimeError as error:
            raise InputError(f"the model cannot take these images: {root_cause(str(error))}") from None
        max_tokens = model.reply_limit(prompt_tokens, job.sampling)
        guide_calls = model.options.get("enable_tool_guided_generation", False)
        grammar, is_free = grammar_of(job.json_schema, tools, form, guide_calls=guide_calls)
        if grammar and job.sampling.ignore_eos:
            raise InputError("ignore_eos cannot go with a JSON schema or a constrained function call")
        request.prompt_tokens += prompt_tokens
        for choice in range(job.choices):
            config = model.config(job.sampling, max_tokens, choice)
            if grammar:
                config.structured_output_config = self._grammars.checked(grammar)
            try:
                config.validate()
            except RuntimeError as error:
                raise InputError(root_cause(str(error))) from None
            parser = self._parser(prompt, tools, form, may_think=self._may_think and is_free) if is_chat else None
            index = len(request.generations)
            generation = Generation(
                index, prompt, prompt_tokens, config, job.sampling, self._vocabulary, parser, opens_text=is_chat
            )
            if job.echo:
                generation.delta.content = prompt.text or self._vocabulary.decode(prompt.ids, False, True)
            request.generations.append(generation)

    def _form(self) -> CallFormat:
        if self._call_format not in FORMATS:
            found = (
                f"writes them as {self._call_format}"
                if self._call_format
                else "has a chat template that shows no known format"
            )
            raise InputError(
                f"function calls are not supported: {self.name} {found}",
                hint=f"The engine reads these formats: {', '.join(FORMATS)}.",
            )
        return FORMATS[self._call_format]

    @staticmethod
    def _parser(prompt: Prompt, tools: Tools | None, form: CallFormat | None, *, may_think: bool) -> ReplyParser | None:
        if not (may_think or tools):
            return None
        return ReplyParser(
            may_think=may_think,
            is_thinking=may_think and prompt.text.rstrip().endswith(THINK),
            form=form,
            names={function["name"] for function in tools.functions} if tools else (),
            parallel=bool(tools and tools.parallel),
        )

    def cancel(self, key: int) -> None:
        if request := self._requests.pop(key, None):
            for generation in request.generations:
                generation.cancel()
                self._running.pop(generation, None)
            self._waiting = deque(entry for entry in self._waiting if entry[1] is not request)

    def _admit(self, events: list[tuple[int, Event]]) -> None:
        """If prompts fill the cache and none can go on, the runtime drops them all. So they wait here for room."""
        capacity = self._model.cache_tokens
        claimed = sum(map(_cache_claim, self._running))
        while self._waiting and self._pipeline.takes_more and len(self._running) < self._pipeline.max_sequences:
            generation, request = self._waiting[0]
            claimed += _cache_claim(generation)
            if capacity and claimed > capacity and self._running:
                return
            self._waiting.popleft()
            try:
                generation.handle = self._pipeline.add(generation.prompt, generation.config)
            except RuntimeError as error:
                self.cancel(request.key)
                events.append((request.key, InputError(root_cause(str(error)))))
                continue
            self._running[generation] = request
            self._activity.prompt_tokens += generation.prompt_tokens

    def step(self) -> list[tuple[int, Event]] | None:
        events: list[tuple[int, Event]] = []
        if self._waiting:
            self._admit(events)
        try:
            moved = not self._pipeline.is_busy or self._pipeline.step()
        except RuntimeError as error:
            raise OvshipError(f"{self.name} failed while generating: {root_cause(str(error))}") from None
        pause = min(_CHUNK_SECONDS_PER_STREAM * (len(self._running) - 1), _MAX_CHUNK_SECONDS)
        if is_due := (now := time.monotonic()) - self._streamed_at >= pause:
            self._streamed_at = now
        for generation, request in list(self._running.items()):
            if request.key not in self._requests:
                continue
            try:
                self._follow(generation, request, events, is_due=is_due)
            except OvshipError as error:
                self.cancel(request.key)
                events.append((request.key, error))
        return events if moved or events else None

    def _follow(
        self, generation: Generation, request: _Request, events: list[tuple[int, Event]], *, is_due: bool
    ) -> None:
        before = generation.completion_tokens
        generation.advance()
        self._activity.generated_tokens += generation.completion_tokens - before
        if generation.completion_tokens and not request.has_begun:
            request.has_begun = True
            self._activity.first_token_seconds.append(time.monotonic() - request.job.created)
        is_over = generation.delta.finish_reason is not None
        may_stream = request.job.stream and (is_due or not before)
        if (is_over or may_stream) and (delta := generation.take_delta()):
            events.append((request.key, delta))
        if not is_over:
            return
        del self._running[generation]
        request.unfinished -= 1
        if not request.unfinished:
            del self._requests[request.key]
            completion = sum(each.completion_tokens for each in request.generations)
            reasoning = sum(each.reasoning_tokens for each in request.generations)
            events.append((request.key, Done(Usage(request.prompt_tokens, completion, reasoning))))

    def take_activity(self) -> Activity:
        activity, self._activity = self._activity, Activity()
        activity.running, activity.waiting = len(self._running), len(self._waiting)
        activity.cache_usage = self._pipeline.cache_usage
        return activity

    def answer(self, job: TextJob) -> Generator[Delta]:
        """Run one job to its end, for callers that have no others."""
        self.submit(0, job)
        try:
            while 0 in self._requests:
                for _, event in self.step() or ():
                    if isinstance(event, OvshipError):
                        raise event
                    if isinstance(event, Delta):
                        yield event
        finally:
            self.cancel(0)
            while self.is_busy:
                self.step()
