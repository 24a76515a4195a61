"""Embeddings and rerank, read the way OVMS reads them, against sentence-transformers."""

import json

import numpy as np
import openvino
import openvino_genai as genai
import pytest

from ovship import api
from ovship.repository.graph_file import read_graph
from ovship.repository.pairs import PairLayout
from support.checkpoints import edit_json, make_checkpoint, make_encoder
from support.commands import ovship_json, refusal
from support.tasks import EMBEDDER, RERANKER, repository, with_optimum

TEXTS = ["Penguins live in Antarctica.", "Der Zug fährt um 8 Uhr ab, aber nur an Werktagen und nie im August.", "ok"]
QUERY = "How many people live in Berlin?"
DOCUMENTS = ["Berlin has 3.5 million inhabitants.", "Berlin is a city with many residents.", "Cats purr.", "a [SEP] b"]


def infer(folder, ids, mask):
    model = openvino.Core().compile_model(folder / "openvino_model.xml", "CPU")
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    return model({port.any_name: inputs[port.any_name] for port in model.inputs})[0]


def embeddings(folder):
    options, tokens = read_graph(folder / "graph.pbtxt").options, genai.Tokenizer(folder).encode(TEXTS)
    mask = tokens.attention_mask.data
    hidden = infer(folder, tokens.input_ids.data, mask)
    pooled = {
        "CLS": lambda: hidden[:, 0],
        "LAST": lambda: hidden[np.arange(len(mask)), mask.sum(1) - 1],
        "MEAN": lambda: (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdims=True),
    }[options.get("pooling", "CLS")]()
    return pooled / np.linalg.norm(pooled, axis=1, keepdims=True) if options["normalize_embeddings"] else pooled


def assert_like_sentence_transformers(source, folder, least=0.995):
    from sentence_transformers import SentenceTransformer

    found, expected = embeddings(folder), SentenceTransformer(str(source)).float().encode(TEXTS)
    lengths = [np.linalg.norm(each, axis=1) for each in (found, expected)]
    assert ((found * expected).sum(1) / lengths[0] / lengths[1]).min() >= least
    assert lengths[0] == pytest.approx(lengths[1], rel=0.03)


def scores(folder):
    tokenizer = genai.Tokenizer(folder)

    def encode(text):
        return tokenizer.encode(text).input_ids.data[0].tolist()

    layout = PairLayout.of(folder, encode)
    rows = [layout.pair(encode(QUERY), encode(document)) for document in DOCUMENTS]
    longest = max(map(len, rows))
    ids = np.array([row + [layout.pad] * (longest - len(row)) for row in rows])
    mask = np.array([[1] * len(row) + [0] * (longest - len(row)) for row in rows])
    return 1 / (1 + np.exp(-infer(folder, ids, mask)[:, -1]))


def assert_like_cross_encoder(source, folder):
    import torch
    from sentence_transformers import CrossEncoder

    pairs = [(QUERY, document) for document in DOCUMENTS]
    expected = CrossEncoder(str(source)).float().predict(pairs, activation_fn=torch.nn.Sigmoid())
    assert scores(folder) == pytest.approx(expected, abs=0.02)


def test_minilm_takes_its_settings_from_its_files():
    folder = repository("embeddings") / "embeddings"
    assert_like_sentence_transformers(EMBEDDER, folder)
    assert json.loads((folder / "config.json").read_text())["max_position_embeddings"] == 256
    cut = genai.Tokenizer(folder).encode("word " * 400, max_length=256, truncation=True).input_ids.data[0]
    assert (len(cut), cut[-1]) == (256, 102)


def test_e5_matches(tmp_path):
    assert_like_sentence_transformers(name := "intfloat/e5-small-v2", api.export(name, tmp_path).folder)


def test_mpnet_matches_through_the_optimum_route(tmp_path):
    name = "sentence-transformers/all-mpnet-base-v2"
    assert json.loads(with_optimum("export", name, "-o", tmp_path, "--json").stdout)["route"] == "optimum"
    assert_like_sentence_transformers(name, tmp_path / name)


def sentence_model(folder, base, mode, *more):
    from sentence_transformers import SentenceTransformer, models

    SentenceTransformer(modules=[models.Transformer(str(base)), models.Pooling(64, mode), *more]).save(str(folder))
    return folder


@pytest.mark.parametrize(
    ("family", "mode", "target"),
    [
        ("bert", "cls", None),
        ("bert", "max", None),
        ("bert", "weightedmean", None),
        ("xlm-roberta", "mean", "ovms-2025.2"),
        ("qwen3", "lasttoken", None),
    ],
)
def test_each_pooling_is_applied_by_the_server_or_in_the_graph(family, mode, target, tmp_path):
    base = (make_checkpoint if family == "qwen3" else make_encoder)(tmp_path / "base", family)
    if family == "qwen3":
        assert "chat template" in refusal("export", sentence_model(tmp_path / "chat", base, mode), cwd=tmp_path)
        (base / "chat_template.jinja").unlink()
    source = sentence_model(tmp_path / "source", base, mode)
    folder = api.export(source, tmp_path / "out", api.ExportOptions(weight_format="fp16", target=target)).folder
    assert_like_sentence_transformers(source, folder, 0.9995)


def test_a_dense_module_goes_into_the_graph_and_an_unknown_one_is_refused(tmp_path):
    from sentence_transformers import models

    base = make_encoder(tmp_path / "base", "bert")
    source = sentence_model(tmp_path / "source", base, "mean", models.Dense(64, 24), models.Normalize())
    assert_like_sentence_transformers(source, api.export(source, tmp_path / "out").folder)
    other = sentence_model(tmp_path / "other", base, "mean", models.LayerNorm(64))
    assert "LayerNorm" in refusal("export", other, "-o", tmp_path / "out")


def test_a_bert_cross_encoder_scores_rightly_in_the_layout_of_ovms():
    assert_like_cross_encoder(RERANKER, repository("rerank") / "rerank")


@pytest.mark.parametrize("family", ["xlm-roberta", "bert"])
def test_a_generated_cross_encoder_matches(family, tmp_path):
    source = make_encoder(tmp_path / "source", family, "AutoModelForSequenceClassification", num_labels=1)
    result = api.export(source, tmp_path / "out")
    assert (result.report.task, result.report.sizes.context_length) == ("rerank", 256 if family == "bert" else 254)
    assert_like_cross_encoder(source, result.folder)


def test_verify_finds_a_bert_reranker_that_ovms_would_feed_wrongly(tmp_path, monkeypatch):
    from ovship.export.tasks.rerank import Rerank

    monkeypatch.setattr(Rerank, "edits", lambda *_: None)
    api.export(RERANKER, tmp_path, api.ExportOptions(verify=False))
    assert "in OVMS's layout" in api.verify(tmp_path).failures[0].detail


def test_the_flags_of_the_ovms_script_reach_the_graph(tmp_path):
    source = make_encoder(tmp_path / "source", "bert")
    flags = ("--skip_normalize", "--truncate", "--pooling", "LAST", "--num_streams", 2, "--ov_cache_dir", "/c")
    ovship_json("export", "embeddings_ov", "--source_model", source, *flags, cwd=tmp_path)
    graph = read_graph(tmp_path / "models" / "source" / "graph.pbtxt")
    assert graph.plugin_config == {"CACHE_DIR": "/c", "NUM_STREAMS": "2"}
    assert [graph.options[name] for name in ("normalize_embeddings", "truncate", "pooling")] == [False, True, "LAST"]
    assert "no meaning for the task embeddings" in refusal("export", source, "--cache-size", 2, cwd=tmp_path)
    assert "ovms-2025.2 or later" in refusal("export", source, "--target", "2025.1", cwd=tmp_path)
    edit_json(source / "config.json", architectures=["BertForTokenClassification"])
    assert "no task that OVMS serves" in refusal("export", source, cwd=tmp_path)


@pytest.mark.parametrize("task", ["embeddings", "rerank"])
def test_an_export_is_repaired_for_an_older_server(task, tmp_path):
    folder = api.export(repository(task) / task, tmp_path, api.ExportOptions(target="ovms-2025.4")).folder
    read = embeddings if task == "embeddings" else scores
    assert read(folder) == pytest.approx(read(repository(task) / task), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "FacebookAI/xlm-roberta-base",
        "FacebookAI/roberta-base",
        "google-bert/bert-base-cased",
    ],
)
def test_real_encoders_with_other_tokenizers_pass_every_check(name, tmp_path):
    result = api.export(name, tmp_path, api.ExportOptions(weight_format="fp16", route="direct"))
    assert {check.status for check in result.report.checks} == {"passed"}
