"""The in-process contenders of serving.py: a job on each line of standard input, and its figures on standard output.

Imports nothing of ovship, so that it runs in the peers' environment too. A job's first prompt is not timed.
"""

import itertools
import json
import os
import sys
import time


def genai(folder: str, settings_json: str):
    import openvino_genai

    settings = json.loads(settings_json)
    scheduler = openvino_genai.SchedulerConfig()
    for name, value in settings.get("options", {}).items():
        if hasattr(scheduler, name):
            setattr(scheduler, name, value)
    plugin = {name: str(value) for name, value in settings.get("plugin", {}).items()}
    pipeline = openvino_genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", plugin)
    tokenizer, request_ids = pipeline.get_tokenizer(), itertools.count()

    def run(prompts: list[str], job: dict) -> tuple[int, int]:
        """Keeps as many requests in the pipeline as the server has clients."""
        config = openvino_genai.GenerationConfig(max_new_tokens=job["output_tokens"], ignore_eos=True)
        waiting, running, given, generated = prompts[::-1], [], 0, 0
        while waiting or running:
            while waiting and len(running) < job["clients"]:
                ids = tokenizer.encode(waiting.pop()).input_ids
                given += ids.size
                running.append(pipeline.add_request(next(request_ids), ids, config))
            pipeline.step()
            for handle in [each for each in running if each.get_status() != openvino_genai.GenerationStatus.RUNNING]:
                running.remove(handle)
                tokens = handle.read_all()[0].generated_ids
                tokenizer.decode(tokens)
                generated += len(tokens)
        assert generated == len(prompts) * job["output_tokens"]
        return given, generated

    return run


def sentence_transformers(name: str):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name, device="cpu")
    counts = []
    model[0].register_forward_pre_hook(lambda _, inputs: counts.append(inputs[0]["attention_mask"].sum()))

    def run(prompts: list, _: dict) -> tuple[int, int]:
        """Its best case: it sorts the whole list by length."""
        counts.clear()
        model.encode([text for item in prompts for text in ([item] if isinstance(item, str) else item)])
        return int(sum(counts)), 0

    return run


def main() -> None:
    # The libraries print too.
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    run = {"genai": genai, "sentence-transformers": sentence_transformers}[sys.argv[1]](*sys.argv[2:])
    for line in sys.stdin:
        job = json.loads(line)
        run(job["prompts"][:1], job)
        began = time.perf_counter()
        given, generated = run(job["prompts"][1:], job)
        seconds = time.perf_counter() - began
        figures = {"rate": (given + generated) / seconds, "generated_rate": generated / seconds}
        print(json.dumps(figures), file=results, flush=True)


if __name__ == "__main__":
    main()
