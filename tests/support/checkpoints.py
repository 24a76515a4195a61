"""Small checkpoints, made and saved by transformers itself."""

import copy
import json
from functools import cache
from pathlib import Path

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOCABULARY = 512
CHAT_TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m['role'] + '\\n' + m['content'] + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
SHAPES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}


def training_text():
    """Python's own help topics: plenty of prose and code, on every machine."""
    from pydoc_data.topics import topics

    return [topics[name] for name in sorted(topics)]


@cache
def byte_level_tokenizer():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(training_text(), trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|im_end|>", pad_token="<|endoftext|>", chat_template=CHAT_TEMPLATE
    )


def random_model(model_type="llama", kind="AutoModelForCausalLM", **settings):
    """Norms and biases are random too: with ones and zeros there, a misplaced tensor would pass."""
    import torch
    import transformers

    values = {name: value for name, value in (SHAPES | settings).items() if value is not ...}
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(values))
    torch.manual_seed(0)
    model = getattr(transformers, kind).from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter.add_(torch.randn_like(parameter) * 0.2)
            else:
                parameter.normal_(std=1.2 / parameter.shape[-1] ** 0.5)
            parameter.copy_(parameter.bfloat16())  # exact in every source format
    return model


def make_checkpoint(folder, model_type="llama", *, dtype="bfloat16", shard_size="1GB", tokenizer=None, **settings):
    import torch

    random_model(model_type, **settings).to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard_size)
    (tokenizer or byte_level_tokenizer()).save_pretrained(folder)
    return Path(folder)


def make_encoder(folder, model_type, kind="AutoModel", **settings):
    """With that family's own frame of special tokens."""
    from tokenizers import Tokenizer, processors
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer.from_str(byte_level_tokenizer().backend_tokenizer.to_str())
    first, pad, last = (tokenizer.id_to_token(id_) for id_ in range(3))
    pair = f"{first} $A {last} $B:1 {last}:1" if model_type == "bert" else f"{first} $A {last} {last} $B {last}"
    tokenizer.post_processor = processors.TemplateProcessing(f"{first} $A {last}", pair, [(first, 0), (last, 2)])
    inputs = ["input_ids", "attention_mask", *(["token_type_ids"] if model_type == "bert" else [])]
    tokens = {"bos_token": first, "pad_token": pad, "eos_token": last}
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, model_input_names=inputs, **tokens).save_pretrained(folder)
    own = {"num_key_value_heads": ..., "bos_token_id": 0, "pad_token_id": 1, "type_vocab_size": len(inputs) - 1}
    random_model(model_type, kind, **own | settings).save_pretrained(folder)
    return Path(folder)


def make_adapter(folder, base, ids, **settings):
    """Returns PEFT's own logits for `ids`."""
    import peft
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32, attn_implementation="eager")
    model = peft.get_peft_model(model, peft.LoraConfig(r=4, **settings)).eval()
    with torch.no_grad():
        for parameter in filter(lambda parameter: parameter.requires_grad, model.parameters()):
            parameter.add_(torch.randn_like(parameter) * 0.1)
        model.save_pretrained(folder)
        return model(torch.from_numpy(ids)).logits.numpy()


def edit_json(path, **changes):
    """`...` removes a key."""
    document = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in document.items() if value is not ...}))


def edit_tensors(folder, change):
    from safetensors.torch import load_file, save_file

    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
