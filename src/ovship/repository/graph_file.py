"""`graph.pbtxt`: written for a release, and read with protobuf's own parser."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ovship import places
from ovship.errors import InputError
from ovship.files import read_text
from ovship.targets.features import CALCULATORS, EXECUTION_CONTEXTS, LLM_CALCULATOR, MESSAGES, STREAMED_TRANSCRIPTS
from ovship.targets.releases import Release

GRAPH_FILE = "graph.pbtxt"
MAX_GRAPH_CHARACTERS = 1_000_000
_CONTEXTS_PACKET = "LLM_NODE_EXECUTION_CONTEXTS"


@dataclass(frozen=True)
class Graph:
    """The node that does a graph's work. `options` holds only the fields that are set."""

    calculator: str
    options: Mapping[str, Any]
    side_packets: tuple[str, ...] = ()
    wiring_faults: tuple[str, ...] = ()

    @property
    def generates_text(self) -> bool:
        return self.calculator == LLM_CALCULATOR

    @property
    def task(self) -> str | None:
        """None for a custom or legacy graph."""
        calculator = CALCULATORS.get(self.calculator)
        return calculator.task if calculator and calculator.options else None

    @property
    def plugin_config(self) -> dict[str, Any]:
        text = self.options.get("plugin_config") or "{}"
        try:
            config = json.loads(text)
        except ValueError:
            config = None
        if not isinstance(config, dict):
            raise InputError(f"plugin_config in {GRAPH_FILE} must be a JSON object, not {text!r:.80}")
        return config


def render_graph(options: Mapping[str, Any], release: Release, name: str = LLM_CALCULATOR) -> bytes:
    import jinja2
    from google.protobuf import text_format

    from ovship.repository.schema import message_class

    calculator, generates_text = CALCULATORS[name], name == LLM_CALCULATOR
    # Protobuf does the quoting, so that any text stays text.
    lines = text_format.MessageToString(message_class(str(calculator.options))(**options), as_utf8=False).splitlines()
    template = jinja2.Template(read_text(places.templates() / "graph.pbtxt.j2"), trim_blocks=True)
    text = template.render(
        name=name,
        calculator=calculator,
        options=lines,
        execution_contexts=generates_text and release.has(EXECUTION_CONTEXTS),
        loopback=generates_text or (calculator.task == "speech2text" and release.has(STREAMED_TRANSCRIPTS)),
    )
    return f"{text}\n".encode()


def read_graph(path: Path) -> Graph:
    from google.protobuf import text_format

    from ovship.repository.schema import message_class, pool

    text = read_text(path)
    if len(text) > MAX_GRAPH_CHARACTERS:
        raise InputError(f"{path} is longer than the limit of {MAX_GRAPH_CHARACTERS:,} characters")
    named = re.findall(r"""^[^#\n]*?\bcalculator\s*:\s*["'](\w+)""", text, re.MULTILINE)
    known = [name for name in named if name in CALCULATORS]
    if named and not any(CALCULATORS[name].options for name in known):
        # Custom and legacy graphs have options that no table here describes.
        return Graph((known or named)[0], {})
    try:
        config = text_format.Parse(text, message_class("CalculatorGraphConfig")(), descriptor_pool=pool())
    except (text_format.ParseError, RecursionError) as error:
        raise InputError(f"{path} is not a valid graph: {error}") from None
    node = next((node for node in config.node if node.calculator in CALCULATORS), None)
    if node is None:
        raise InputError(f"{path} has no node that serves a model")
    options = message_class(str(CALCULATORS[node.calculator].options))()
    if not any(packed.Unpack(options) for packed in node.node_options):
        raise InputError(f"{path}: the node has no {options.DESCRIPTOR.name}")
    return Graph(node.calculator, _set_fields(options), tuple(node.input_side_packet), tuple(_wiring_faults(node)))


def _set_fields(message: Any) -> dict[str, Any]:
    def plain(field: Any, value: Any) -> Any:
        if field.enum_type:
            return field.enum_type.values_by_number[value].name
        if not field.message_type:
            return value
        return _set_fields(value) if hasattr(value, "ListFields") else [_set_fields(item) for item in value]

    return {field.name: plain(field, value) for field, value in message.ListFields()}


def _wiring_faults(node: Any) -> Iterator[str]:
    if not node.name:
        yield "the node has no name"
    if (packet := CALCULATORS[node.calculator].side_packet) not in node.input_side_packet:
        yield f"the node lacks the side packet {packet}"
    if node.calculator != LLM_CALCULATOR:
        return
    in_and_out = all(
        any(stream.startswith("LOOPBACK:") for stream in streams) for streams in (node.input_stream, node.output_stream)
    )
    if not (in_and_out and any(info.back_edge for info in node.input_stream_info)):
        yield "the node's LOOPBACK stream is not wired back to it"


def unsupported_parts(graph: Graph, release: Release) -> list[str]:
    """Why this release would refuse the graph; empty if it takes it."""
    calculator = CALCULATORS.get(graph.calculator)
    if calculator is None:
        return []
    problems = list(graph.wiring_faults)
    if not release.has(calculator.span):
        problems.append(f"{graph.calculator} needs {calculator.span}")
    if any(_CONTEXTS_PACKET in packet for packet in graph.side_packets) and not release.has(EXECUTION_CONTEXTS):
        problems.append(f"the side packet {_CONTEXTS_PACKET} needs {EXECUTION_CONTEXTS}")
    if calculator.options:
        problems += _unsupported_fields(calculator.options, graph.options, release)
    return problems


def _unsupported_fields(message: str, values: Mapping[str, Any], release: Release) -> Iterator[str]:
    for name, field in MESSAGES[message].items():
        value = values.get(name)
        if value is None:
            if field.required:
                yield f"{name} is required"
        elif field.kind in MESSAGES and release.has(field.span):
            for item in value if field.repeated else [value]:
                yield from _unsupported_fields(str(field.kind), item, release)
        elif isinstance(value, str) and value in field.value_spans and not release.has(field.value_spans[value]):
            yield f"{name} {value} needs {field.value_spans[value]}"
        elif not release.has(field.span):
            yield f"{name} needs {field.span}"
        elif field.kind == "string" and field.value_spans and value and value not in field.value_spans:
            yield f"{name} {value!r} is not one of {', '.join(field.value_spans)}"
