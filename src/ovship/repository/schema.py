"""Protobuf classes for `graph.pbtxt`: MediaPipe's graph, with the options of every release together."""

from functools import cache
from typing import Any

from google.protobuf import any_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto

from ovship.targets.features import MESSAGES, Field

_TEXT = Field("string")
_TEXTS = Field("string", repeated=True)
_NUMBER = Field("int32")
_STREAMS = dict.fromkeys(("input_stream", "output_stream", "input_side_packet", "output_side_packet"), _TEXTS)
_ANY = "google.protobuf.Any"
_EXTENDABLE = "MediaPipeOptions"
_SYNC_SETS = "SyncSetInputStreamHandlerOptions"

# The part of MediaPipe's calculator.proto that serving graphs use.
_GRAPH_MESSAGES: dict[str, dict[str, Field]] = {
    "CalculatorGraphConfig": _STREAMS | {
        "node": Field("Node", repeated=True),
        "num_threads": _NUMBER,
        "max_queue_size": _NUMBER,
        "report_deadlock": Field("bool"),
        "input_stream_handler": Field("InputStreamHandlerConfig"),
        "package": _TEXT,
        "type": _TEXT,
    },
    "Node": _STREAMS | {
        "name": _TEXT,
        "calculator": _TEXT,
        "node_options": Field(_ANY, repeated=True),
        "input_stream_info": Field("InputStreamInfo", repeated=True),
        "input_stream_handler": Field("InputStreamHandlerConfig"),
        "executor": _TEXT,
        "max_in_flight": _NUMBER,
    },
    "InputStreamInfo": {"tag_index": _TEXT, "back_edge": Field("bool")},
    "InputStreamHandlerConfig": {"input_stream_handler": _TEXT, "options": Field(_EXTENDABLE)},
    _EXTENDABLE: {},
    _SYNC_SETS: {"sync_set": Field("SyncSet", repeated=True)},
    "SyncSet": {"tag_index": _TEXTS},
}  # fmt: skip


def _add_field(message: DescriptorProto, name: str, field: Field) -> None:
    label = "LABEL_REPEATED" if field.repeated else "LABEL_OPTIONAL"
    added = message.field.add(name=name, number=len(message.field) + 1, label=label)
    if isinstance(field.kind, tuple):
        enum = message.enum_type.add(name=f"{name}_values")
        for number, value in enumerate(field.kind):
            enum.value.add(name=value, number=number)
        added.type, added.type_name = FieldDescriptorProto.TYPE_ENUM, enum.name
    elif field.kind.islower():
        added.type = FieldDescriptorProto.Type.Value(f"TYPE_{field.kind.upper()}")
    else:
        added.type, added.type_name = FieldDescriptorProto.TYPE_MESSAGE, field.kind


@cache
def pool() -> descriptor_pool.DescriptorPool:
    file = FileDescriptorProto(name="graph.proto", package="mediapipe", dependency=[any_pb2.DESCRIPTOR.name])
    messages = {}
    for message_name, fields in (_GRAPH_MESSAGES | MESSAGES).items():
        messages[message_name] = file.message_type.add(name=message_name)
        for name, field in fields.items():
            _add_field(messages[message_name], name, field)
    messages[_EXTENDABLE].extension_range.add(start=1, end=2)
    messages[_SYNC_SETS].extension.add(
        name="ext", number=1, label="LABEL_OPTIONAL", type="TYPE_MESSAGE", type_name=_SYNC_SETS, extendee=_EXTENDABLE
    )
    built = descriptor_pool.DescriptorPool()
    built.AddSerializedFile(any_pb2.DESCRIPTOR.serialized_pb)
    built.AddSerializedFile(file.SerializeToString())
    return built


def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(pool().FindMessageTypeByName(f"mediapipe.{name}"))
