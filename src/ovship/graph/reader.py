"""Facts from any IR's XML, read without OpenVINO: loading the wrong file there can crash the process."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from lxml import etree

from ovship.errors import InputError
from ovship.graph.storage import BITS

MODEL_XML = "openvino_model.xml"
LANGUAGE_MODEL_XML = "openvino_language_model.xml"
MODEL_BIN = "openvino_model.bin"
TOKENIZER_XML = "openvino_tokenizer.xml"
DETOKENIZER_XML = "openvino_detokenizer.xml"
_FORMATS = {"u4": "int4", "i4": "int4", "u8": "int8", "i8": "int8", "f16": "fp16", "f32": "fp32"}


@dataclass(frozen=True)
class IrFacts:
    rt_info: dict[str, str]
    """Its top-level entries."""
    newest_opset: int
    bin_bytes_needed: int
    weight_format: str
    cache_heads: list[tuple[int, int]]
    """Heads and head size of each key or value state."""


def parse_xml(path: Path) -> etree._Element:
    """A model's graph has some 50,000 elements, and lxml reads them several times faster than the standard library."""
    return etree.fromstring(path.read_bytes(), etree.XMLParser(resolve_entities=False, remove_comments=True))


def read_ir(xml_path: Path) -> IrFacts:
    try:
        return _facts(parse_xml(xml_path))
    except FileNotFoundError:
        raise InputError(f"{xml_path} is missing") from None
    except (etree.XMLSyntaxError, ValueError, KeyError) as error:
        raise InputError(f"{xml_path} is not valid OpenVINO IR: {error}") from None


def _facts(net: etree._Element) -> IrFacts:
    if net.find("layers/layer") is None:
        raise ValueError("it has no layers")
    versions = {layer.get("version", "") for layer in net.iter("layer")}
    constants = [data.attrib for data in net.iterfind(".//layer[@type='Const']/data")]
    elements: Counter[str] = Counter()
    for constant in constants:
        kind = constant["element_type"]
        elements[kind] += int(constant["size"]) * 8 // BITS.get(kind, 4 if "4" in kind[:3] else 16)
    shapes = [data.get("variable_shape", "").split(",") for data in net.iterfind(".//layer[@type='ReadValue']/data")]
    # Embeddings stay at 8 bits in a 4-bit model, and in a small model they outnumber the rest.
    four_bit = [kind for kind in ("u4", "i4") if elements[kind]]
    commonest = four_bit[0] if four_bit else max(elements, key=elements.__getitem__, default="f32")
    return IrFacts(
        rt_info={entry.get("name", str(entry.tag)): entry.get("value", "") for entry in net.iterfind("rt_info/*")},
        newest_opset=max((int(name[5:]) for name in versions if name.startswith("opset")), default=1),
        bin_bytes_needed=max((int(data["offset"]) + int(data["size"]) for data in constants), default=0),
        weight_format=_FORMATS.get(commonest, commonest),
        cache_heads=[(int(s[1]), int(s[3])) for s in shapes if len(s) == 4 and (s[1] + s[3]).isdigit()],
    )
