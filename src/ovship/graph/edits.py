"""Changes to a finished graph, from either route, that make it right for the way OVMS feeds and reads it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from openvino import Core, Model, Node, save_model
from openvino import opset13 as ops

from ovship.checkpoint.values import Floats
from ovship.graph.nodes import F16_LOWEST, cut, dimension, ints, named, real


@dataclass(frozen=True)
class Dense:
    weight: Floats
    bias: Floats | None
    activation: str


@dataclass(frozen=True)
class Edits:
    pooling: str | None = None
    """Pool in the graph, then apply `dense`. The output keeps one position, which OVMS takes as CLS."""
    dense: Sequence[Dense] = ()
    separator: int | None = None
    """The id of BERT's [SEP]."""
    one_score: bool = False

    def apply_to_file(self, xml_path: Path) -> None:
        model = Core().read_model(xml_path, config={"ENABLE_MMAP": False})
        self.apply(model)
        save_model(model, xml_path, compress_to_fp16=False)

    def apply(self, model: Model) -> None:
        if self.separator is not None:
            _restore_bert_pairs(model, self.separator)
        old = next(result for result in model.get_results() if len(result.get_output_partial_shape(0)) > 1)
        x, name = old.input_value(0), old.output(0).get_any_name()
        if self.pooling:
            edited = _pooled(x, model.input("attention_mask").get_node(), self.pooling)
            for layer in self.dense:
                edited = _through(edited, layer)
        elif self.one_score and old.get_output_partial_shape(0)[-1] == 2:
            # OVMS takes the sigmoid of the second logit. That of the difference is the model's own softmax.
            edited = ops.subtract(cut(x, 1, 2, 1), cut(x, 0, 1, 1))
        else:
            return
        x.get_tensor().set_names(set())
        for result in model.get_results():
            model.remove_result(result)
        model.add_results([named(edited, name)])
        model.validate_nodes_and_infer_types()


def _through(x: Node, layer: Dense) -> Node:
    x = ops.matmul(x, ops.constant(layer.weight), False, True)
    x = x if layer.bias is None else ops.add(x, ops.constant(layer.bias))
    functions = {"Identity": lambda y: y, "Tanh": ops.tanh, "ReLU": ops.relu, "GELU": lambda y: ops.gelu(y, "erf")}
    return functions[layer.activation](x)


def _pooled(hidden: Node, attention_mask: Node, mode: str) -> Node:
    mask = ops.convert(ops.unsqueeze(attention_mask, ints([2])), "f32")
    tokens = ints([1])
    if mode == "max":
        return ops.reduce_max(ops.select(ops.greater(mask, real(0)), hidden, real(F16_LOWEST)), tokens, True)
    place, count = ops.multiply(ops.cum_sum(mask, ints(1)), mask), ops.reduce_sum(mask, tokens, True)
    weights = {
        "cls": ops.convert(ops.equal(place, real(1)), "f32"),
        "lasttoken": ops.convert(ops.equal(place, count), "f32"),
        "mean": ops.divide(mask, count),
        "mean_sqrt_len_tokens": ops.divide(mask, ops.sqrt(count)),
        "weightedmean": ops.divide(place, ops.reduce_sum(place, tokens, True)),
    }
    return ops.reduce_sum(ops.multiply(hidden, weights[mode]), tokens, True)


def _restore_bert_pairs(model: Model, separator: int) -> None:
    """OVMS sends `[CLS] query [SEP] [SEP] document [SEP]` with zero type ids, which is RoBERTa's layout.

    This drops the second [SEP] and marks the document as the second segment. BERT's own layout passes too.
    """
    inputs = {port.get_any_name(): port.get_node() for port in model.inputs}
    readers = {name: list(node.output(0).get_target_inputs()) for name, node in inputs.items()}
    ids, mask = inputs["input_ids"], inputs["attention_mask"]

    def ahead(x: Node) -> Node:
        return ops.pad(cut(x, 1, np.iinfo(np.int32).max, 1), ints([0, 0]), ints([0, 1]), "constant")

    def after_first(marks: Node) -> Node:
        return ops.greater(ops.cum_sum(ops.convert(marks, "i32"), ints(1), exclusive=True), ops.constant(np.int32(0)))

    is_separator = ops.equal(ids, ints(separator))
    shifted = after_first(ops.logical_and(is_separator, ops.equal(ahead(ids), ints(separator))))
    # A query may spell out [SEP] itself, so the doubled one decides where there is one.
    doubled = ops.gather(shifted, ops.subtract(dimension(ids, [1]), ints([1])), ints(1))
    restored = {
        "input_ids": ops.select(shifted, ahead(ids), ids),
        "attention_mask": ops.select(shifted, ahead(mask), mask),
        "token_type_ids": ops.convert(ops.select(doubled, shifted, after_first(is_separator)), "i64"),
    }
    for name in restored.keys() & inputs:
        for reader in readers[name]:
            reader.replace_source_output(restored[name].output(0))
    if "token_type_ids" in inputs:
        model.remove_parameter(inputs["token_type_ids"])
    model.validate_nodes_and_infer_types()
