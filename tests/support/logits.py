"""Logits of an export and of transformers, for comparing the two."""

import numpy as np
import openvino

from ovship.api import ExportOptions
from ovship.export.model import plan_model
from ovship.targets.releases import INSTALLED

EXACT = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}


def write_ir(checkpoint, folder, **options):
    """The graph and the weights alone, which is much quicker than a whole export."""
    folder.mkdir(exist_ok=True)
    plan_model(str(checkpoint), None, ExportOptions(**options), INSTALLED).route.write(folder, None)
    return folder


def reference_logits(checkpoint, ids, mask=None):
    import torch
    from transformers import AutoModelForCausalLM

    mask = np.ones_like(ids) if mask is None else mask
    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32, attn_implementation="eager")
    inputs = {"input_ids": ids, "attention_mask": mask, "position_ids": positions_of(mask)}
    with torch.no_grad():
        return model(**{name: torch.from_numpy(value) for name, value in inputs.items()}).logits.numpy()


def positions_of(mask):
    return np.maximum(mask.cumsum(-1) - 1, 0)


def stateful_logits(folder, ids, mask=None, prefill=None):
    """The first `prefill` tokens go in together, and the rest one at a time through the cache."""
    mask = np.ones_like(ids) if mask is None else mask
    request = openvino.Core().compile_model(folder / "openvino_model.xml", "CPU", EXACT).create_infer_request()
    ends = list(range(prefill or ids.shape[1], ids.shape[1] + 1))
    steps = []
    for start, end in zip([0, *ends], ends, strict=False):
        inputs = {
            "input_ids": ids[:, start:end],
            "attention_mask": mask[:, :end],
            "position_ids": positions_of(mask)[:, start:end],
            "beam_idx": np.arange(len(ids), dtype=np.int32),
        }
        steps.append(request.infer({name: np.ascontiguousarray(value) for name, value in inputs.items()})["logits"])
    return np.concatenate(steps, axis=1)


def paged_log_probabilities(folder, rows):
    """In continuous batching, of each row's greedy continuation: its tokens, and the log-probability of each."""
    import openvino_genai as genai

    scheduler = genai.SchedulerConfig()
    # Prompts go in by pieces, mixed with other requests' decoding.
    scheduler.num_kv_blocks, scheduler.max_num_batched_tokens = 32, 24
    pipeline = genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", EXACT)
    config = genai.GenerationConfig(max_new_tokens=12, ignore_eos=True, logprobs=1)
    handles = [pipeline.add_request(at, openvino.Tensor(np.array([row])), config) for at, row in enumerate(rows)]
    while pipeline.has_non_finished_requests():
        pipeline.step()
    return [(output.generated_ids, output.generated_log_probs) for handle in handles for output in handle.read_all()]


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def kl(expected, found):
    """For each position."""
    p, q = log_softmax(expected), log_softmax(found)
    return (np.exp(p) * (p - q)).sum(-1)


def random_ids(rows, length, vocabulary=512):
    return np.random.default_rng(0).integers(3, vocabulary, (rows, length))
