"""Saves a graph of placeholders as IR whose constants point into a weights file written separately."""

import re
from collections.abc import Sequence
from pathlib import Path

import openvino
from lxml import etree

from ovship.graph.model import DECOMPRESS_SUFFIX
from ovship.graph.reader import parse_xml
from ovship.graph.storage import StoredWeight, part_places

_GENERATED_NAME = re.compile(r"[A-Za-z]+_\d+")


def write_graph(model: openvino.Model, stored: Sequence[StoredWeight], xml_path: Path) -> bytes:
    """Write the XML. Returns the graph's own small constants, which must follow the weights in the file."""
    bin_path = xml_path.with_suffix(".bin")
    openvino.save_model(model, xml_path, compress_to_fp16=False)
    places = part_places(stored)
    weights_size = sum(weight.size for weight in stored)
    tree = parse_xml(xml_path)
    for layer in tree.iterfind("layers/layer"):
        name, data = layer.attrib["name"], layer.find("data")
        if data is not None and name in places:
            offset, part = places[name]
            layer.set("type", "Const")
            data.attrib.update({"offset": str(offset), "size": str(part.size)})
            for port in layer.iterfind("output/port"):
                port.attrib.pop("names", None)
        elif data is not None and layer.get("type") == "Const":
            data.set("offset", str(weights_size + int(data.attrib["offset"])))
        if name.endswith(DECOMPRESS_SUFFIX):
            # Without this mark the runtime would expand the weight to f32 when it loads.
            etree.SubElement(etree.SubElement(layer, "rt_info"), "attribute", name="decompression", version="0")
        elif _GENERATED_NAME.fullmatch(name):
            # OpenVINO numbers nodes by how many the process has made so far.
            layer.set("name", f"{layer.get('type')}_{layer.get('id')}")
    xml_path.write_bytes(etree.tostring(tree, encoding="utf-8", xml_declaration=True))
    return bin_path.read_bytes()
