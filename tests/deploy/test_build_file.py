import json
import re

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ovship.api.builds import read_build_file
from ovship.deploy.build_schema import MODEL_KEYS, json_schema
from ovship.errors import InputError
from support.kserve import ROOT

GOOD = """\
defaults:
  target: 2025.4
  weight_format: int4
models:
  - &first
    source: acme/one
    name: no
    revision: 0123456
    cache_size: 3
    tags: registry.example.com/one:v1
  - <<: *first
    name: two
    weight_format: fp16
    verify: false
    tags: [registry.example.com/two:v1, "registry.example.com/two:${COMMIT:-local}"]
  - name: stack
    sym: true
    tags: registry.example.com/stack
    sources:
      - source: acme/chat
      - {source: acme/other, weight_format: int8}
  - {source: acme/raw, runtime: vllm, tags: raw}
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.delenv("COMMIT", raising=False)

    def read(text, **options):
        (tmp_path / "ovship.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_build_file(tmp_path / "ovship.yaml", **options)

    return read


def test_values_are_typed_by_their_key_and_inherited(read):
    one, two, stack, raw = read(GOOD)
    options = one.members[0].options
    assert (one.name, options.revision, options.target, options.cache_size) == ("no", "0123456", "2025.4", 3)
    options = two.members[0].options
    assert (options.weight_format, options.verify, options.cache_size) == ("fp16", False, 3)
    assert two.tags == ["registry.example.com/two:v1", "registry.example.com/two:local"]
    stacked = [(member.options.name, member.options.weight_format, member.options.sym) for member in stack.members]
    assert stacked == [(None, "int4", True), (None, "int8", True)]
    assert (raw.runtime, raw.members[0].options.weight_format) == ("vllm", None)


def test_the_environment_and_the_command_line_have_their_say(read, monkeypatch):
    monkeypatch.setenv("COMMIT", "abc")
    (two,) = read(GOOD, only=["two"], overrides={"plain_http": True, "overwrite": True})
    assert (two.tags[1][-4:], two.store.plain_http, two.members[0].options.overwrite) == (":abc", True, True)
    assert [recipe.name for recipe in read(GOOD, only=["3", "no", "0"])] == ["no", "acme/raw"]
    with pytest.raises(InputError, match="no such model"):
        read(GOOD, only=["4"])


def test_a_file_saved_on_windows_reads_the_same(read):
    assert read(b"\xef\xbb\xbf\r\n" + GOOD.replace("\n", "\r\n").encode()) == read(GOOD)
    with pytest.raises(InputError, match="not UTF-8"):
        read(GOOD.encode("utf-16"))


def test_paths_are_relative_to_the_file(read, tmp_path, monkeypatch):
    (tmp_path / "local" / "model").mkdir(parents=True)
    (tmp_path / "elsewhere" / "acme" / "one").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "elsewhere")
    local, hub = read("models: [{source: local/model, layout: out, tags: a}, {source: acme/one, tags: b}]")
    assert (local.members[0].source, local.store.layout) == (str(tmp_path / "local" / "model"), tmp_path / "out")
    assert hub.members[0].source == "hf://acme/one"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("cache_size: 3", "cache-size: 3", "line 9: cache-size: unknown key.*Did you mean cache_size"),
        ("cache_size: 3", "cache_size: many", "line 9: cache_size: expected a valid integer, not 'many'"),
        ("cache_size: 3", "cache_size: -1", "line 9: cache_size: cache_size must be from 0"),
        ("cache_size: 3", "cache_size: [3]", "line 9: cache_size: expected one value"),
        ("cache_size: 3", "name: again", "line 9: name: it is already given on line 7"),
        ("weight_format: fp16", "weight_format: int3", "line 13: weight_format: expected .*'int8'.*not 'int3'"),
        ("verify: false", "quality: fast", "line 14: quality: quality needs weight_format int4"),
        ("target: 2025.4", "target: 2019.1", "line 2: target: unknown target"),
        ("    source: acme/one\n", "", "line 5: models: source is missing"),
        ("    tags: registry.example.com/stack\n", "", "line 16: models: tags is missing"),
        ("example.com/stack", "example.com/Stack", "line 18: tags: .* is not an image reference"),
        ("example.com/stack", "example.com/one:v1", "line 18: tags: .* already used by the model on line 5"),
        ("name: two", "name: no", "line 12: name: no is already used"),
        ("name: two", "name: ../two", "line 12: name: .* cannot be a model's name"),
        (":-local", "", "line 15: tags: the variable COMMIT is not set"),
        ("acme/other", "acme/chat", "line 21: sources: the image already has a model named acme/chat"),
        ("runtime: vllm", "runtime: vllm, sym: true", "line 22: sym: sym is for an export"),
        ("  - name: stack", "\t- name: stack", "line 16: not valid YAML"),
        ("name: no", "<<: *first", "line 5: models: more than 100 merges"),
        ("models:", "model:", "line 4: model: unknown key"),
    ],
)
def test_an_error_names_the_line_and_the_key(read, old, new, message):
    with pytest.raises(InputError) as raised:
        read(GOOD.replace(old, new))
    assert re.search(f"ovship.yaml, {message}", f"{raised.value.message} {raised.value.hint}")


@pytest.mark.parametrize(
    "text",
    ["", "# nothing", "[]", "models: []", "models: [1]", "[" * 5000, "a: \x00", "models: x\n---\n", "#" * 1_000_001],
)
def test_a_file_of_the_wrong_shape_is_refused(read, text):
    with pytest.raises(InputError, match=r"ovship\.yaml"):
        read(text)


_VALUES = st.recursive(st.none() | st.booleans() | st.integers() | st.text(max_size=12), st.lists, max_leaves=3)


@given(values=st.dictionaries(st.sampled_from(sorted(MODEL_KEYS)), _VALUES, max_size=3))
def test_any_values_are_read_or_refused_by_line(tmp_path_factory, values):
    path = tmp_path_factory.getbasetemp() / "any.yaml"
    path.write_text(yaml.safe_dump({"models": [{"source": "acme/one", "tags": "one"} | values]}))
    message = ", line "
    try:
        assert len(read_build_file(path)) == 1
    except InputError as error:
        message = error.message
    assert ", line " in message


def test_the_schema_agrees_with_the_reader():
    validator = jsonschema.Draft202012Validator(json.loads(json_schema()))
    validator.check_schema(validator.schema)
    good = GOOD.replace("name: no", "name: one")
    validator.validate(yaml.safe_load(good))
    for old, new in [("cache_size", "cache-size"), ("fp16", "int3"), ("  - name: stack", "  - source: acme/x")]:
        assert not validator.is_valid(yaml.safe_load(good.replace(old, new)))


def test_the_stored_schema_is_current():
    assert (ROOT / "schemas" / "build-file.schema.json").read_text() == json_schema(), "run `make generated`"
