"""Embeddings and rerank, on real models, against transformers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import requests

from ovship.engine.jobs import EmbeddingJob
from ovship.engine.loading import load_engine, open_model
from ovship.engine.placement import Planner
from ovship.repository.models import find_entries
from support import tasks
from support.commands import ovship_json, serving
from support.served import saying, variants, write_config

TEXTS = ["A cat sits on the mat.", "Paris is the capital of France, and its largest city. " * 6, "Hi", "naïve 語"]
LONG = "word " * 3000


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    raw = {"pooling": "LAST", "normalize_embeddings": "false", "truncate": "false"}
    repository = tmp_path_factory.mktemp("retrieval")
    variants(tasks.repository("embeddings") / "embeddings", repository, embeddings={"truncate": "true"}, raw=raw)
    variants(tasks.repository("rerank") / "rerank", repository, rerank={"max_allowed_chunks": 20})
    write_config(repository, "embeddings", "raw", "rerank")
    with serving(repository) as (address, _):
        yield address


def reference(name, kind, *texts):
    import torch
    import transformers

    with torch.no_grad():
        inputs = transformers.AutoTokenizer.from_pretrained(name)(*texts, padding=True, return_tensors="pt")
        return getattr(transformers, kind).from_pretrained(name)(**inputs)[0].numpy(), inputs.attention_mask.numpy()


def embed(client, texts, model="embeddings", **more):
    return np.array([item.embedding for item in client.embeddings.create(model=model, input=texts, **more).data])


def cosines(first, second):
    return (first * second).sum(1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


def test_embeddings_are_pooled_and_normalized_as_the_graph_says(client):
    states, mask = reference(tasks.EMBEDDER, "AutoModel", TEXTS)
    vectors = embed(client, TEXTS)
    assert cosines(vectors, (states * mask[..., None]).sum(1)).min() > 0.995
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    last = states[np.arange(len(TEXTS)), mask.sum(1) - 1]
    raw = embed(client, TEXTS, "raw", encoding_format="float")
    assert cosines(raw, last).min() > 0.99
    assert np.linalg.norm(raw, axis=1) == pytest.approx(np.linalg.norm(last, axis=1), rel=0.05)
    assert client.embeddings.create(model="embeddings", input=TEXTS).usage.prompt_tokens == mask.sum()


def test_concurrent_requests_each_get_their_own_vectors(url, client):
    texts = [f"{text} {index}" for index in range(8) for text in TEXTS]
    with ThreadPoolExecutor(32) as pool:
        singly = np.concatenate(list(pool.map(lambda text: embed(client, text), texts)))
    assert cosines(singly, embed(client, texts)).min() > 0.999
    tokens = requests.post(f"{url}/v3/tokenize", json={"model": "embeddings", "text": texts}).json()["tokens"]
    assert cosines(singly, embed(client, tokens)).min() > 0.999


def test_waiting_jobs_share_one_step():
    model = open_model(find_entries(tasks.repository("embeddings"))[0])
    engine = load_engine(model, Planner().place(model))
    engine.submit(99, EmbeddingJob([TEXTS[1]] * 500))
    for key in range(16):
        engine.submit(key, EmbeddingJob([TEXTS[0]]))
    assert [key for key, _ in engine.step()] == list(range(16))


def test_a_long_input_is_cut_only_if_the_graph_says_so(url, client):
    with pytest.raises(openai.BadRequestError, match=r"input 1 has 3002 tokens.* 256"):
        embed(client, ["short", LONG], "raw")
    assert cosines(embed(client, LONG), embed(client, "word " * 254)) > 0.9999


@pytest.mark.parametrize(
    ("asked", "message"), [({"dimensions": 64}, "384"), ({"input": [[10**7]]}, "vocabulary"), ({"input": []}, "input")]
)
def test_a_bad_embedding_request_is_refused(asked, message, client):
    with pytest.raises(openai.BadRequestError, match=message):
        client.embeddings.create(**{"model": "embeddings", "input": "a"} | asked)


def test_a_model_answers_only_on_its_own_routes(client):
    with pytest.raises(openai.BadRequestError, match="is for embeddings"):
        client.chat.completions.create(**saying("Hi", "embeddings"))


def rerank(url, documents, **more):
    asked = {"model": "rerank", "query": "What is the capital of France?", "documents": documents, **more}
    return requests.post(f"{url}/v3/rerank", json=asked).json()


def test_rerank_scores_are_those_of_transformers(url):
    logits, _ = reference(
        tasks.RERANKER, "AutoModelForSequenceClassification", ["What is the capital of France?"] * 4, TEXTS
    )
    scores = {item["index"]: item["relevance_score"] for item in rerank(url, TEXTS)["results"]}
    assert [np.log(scores[at] / (1 - scores[at])) for at in range(4)] == pytest.approx(logits[:, 0], abs=0.3)
    [best] = rerank(url, [{"text": text} for text in TEXTS], top_n=1, return_documents=True)["results"]
    assert (best["index"], best["document"]) == (1, {"text": TEXTS[1]})


def test_a_long_document_scores_as_its_best_chunk(url):
    first, second = rerank(url, ["word " * 1000, "word " * 1000 + TEXTS[1]])["results"]
    assert (first["index"], first["relevance_score"] > 0.9, second["relevance_score"] < 0.1) == (1, True, True)
    assert "max_allowed_chunks is 20" in rerank(url, [LONG] * 4)["error"]["message"]


def test_bench_finds_the_embedding_model(url):
    result = ovship_json("bench", url, "--route", "embeddings", "-c", 2, "-n", 4, "--input-tokens", 10)
    assert (result["model"], result["prompt_tokens"]) == ("embeddings", 4 * 12)
