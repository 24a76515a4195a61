import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovship.errors import InputError
from ovship.repository.graph_file import read_graph, render_graph, unsupported_parts
from ovship.targets.releases import INSTALLED, find_release
from support.commands import ovship, refusal

CONFIG = {
    "monitoring": {"metrics": {"enable": True}},
    "model_config_list": [{"config": {"name": "resnet", "base_path": "/models/résnet", "nireq": 4}}],
    "mediapipe_config_list": [{"name": "no_base_path"}, {"name": "old", "base_path": "x", "graph_path": "g.pbtxt"}],
}
OLD_GRAPH = """
# calculator: "NotThisOne"
input_stream: "HTTP_REQUEST_PAYLOAD:input"
output_stream: "HTTP_RESPONSE_PAYLOAD:output"
node: {
  name: "LLMExecutor"  calculator: "HttpLLMCalculator"
  input_stream: ["LOOPBACK:loopback", "HTTP_REQUEST_PAYLOAD:input"]
  input_side_packet: "LLM_NODE_RESOURCES:llm"
  output_stream: ["LOOPBACK:loopback", "HTTP_RESPONSE_PAYLOAD:output"]
  input_stream_info: { tag_index: 'LOOPBACK:0', back_edge: true }
  node_options: {
      [type.googleapis.com / mediapipe.LLMCalculatorOptions]: {
          models_path: "./",  # beside this file
          plugin_config: '{"KV_CACHE_PRECISION": "u8"}',
          block_size: 32,
      }
  }
}
"""


def test_eight_exports_at_once_keep_every_entry_and_key(tiny, tmp_path):
    (repository := tmp_path / "models").mkdir()
    (repository / "config.json").write_text("\ufeff" + json.dumps(CONFIG, indent=4), newline="\r\n")
    names = [f"m{index}" for index in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: ovship("export", tiny, "-o", repository, "--name", name, "--no-verify"), names))
    config = json.loads((repository / "config.json").read_text())
    graphs = config["mediapipe_config_list"]
    assert sorted(entry["name"] for entry in graphs[2:]) == names
    assert config | {"mediapipe_config_list": graphs[:2]} == CONFIG


def test_an_entry_in_the_model_list_stays_there(tiny, tmp_path):
    (repository := tmp_path / "models").mkdir()
    (repository / "config.json").write_text('{"model_config_list": [{"config": {"name": "tiny", "base_path": "a"}}]}')
    ovship("export", tiny, "-o", repository, "--no-verify")
    expected = {"model_config_list": [{"config": {"name": "tiny", "base_path": "tiny"}}]}
    assert json.loads((repository / "config.json").read_text()) == expected


def test_a_config_that_cannot_be_read_is_left_alone(tiny, tmp_path):
    (repository := tmp_path / "models").mkdir()
    (repository / "config.json").write_text('{"model_config_list": [,]}')
    assert "line 1 column 24" in refusal("export", tiny, "-o", repository)
    assert [path.read_text() for path in repository.iterdir()] == ['{"model_config_list": [,]}']


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_an_old_graph_is_read_and_suits_only_old_releases(start, newline, tmp_path):
    (path := tmp_path / "graph.pbtxt").write_text(start + OLD_GRAPH, newline=newline)
    graph = read_graph(path)
    assert (graph.options["block_size"], graph.plugin_config) == (32, {"KV_CACHE_PRECISION": "u8"})
    assert unsupported_parts(graph, find_release("2024.5")) == []
    assert unsupported_parts(graph, INSTALLED) == ["block_size needs ovms-2024.4 to ovms-2024.5"]


def test_a_broken_graph_names_its_line(tmp_path):
    (path := tmp_path / "graph.pbtxt").write_text(OLD_GRAPH.replace("32", "many"))
    with pytest.raises(InputError, match="15:"):
        read_graph(path)


@given(text=st.text())
def test_any_text_stays_text_in_a_graph(text, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "any.pbtxt"
    path.write_bytes(render_graph({"models_path": text, "cache_size": 2}, INSTALLED))
    assert read_graph(path).options == {"models_path": text, "cache_size": 2}
