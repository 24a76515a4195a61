"""Writes tiny random checkpoints of the pipelines that have no small real one. Needs the optimum extra."""

import io
import sys
from pathlib import Path

import numpy as np
import torch
import transformers as hf

from support.checkpoints import SHAPES, byte_level_tokenizer, training_text

SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


def vision(folder):
    tokenizer = byte_level_tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    config = hf.LlavaConfig(
        vision_config=hf.CLIPVisionConfig(**SMALL, image_size=32, patch_size=16),
        text_config=hf.LlamaConfig(**SHAPES | {"vocab_size": len(tokenizer)}),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        image_seq_length=4,
    )
    hf.LlavaForConditionalGeneration(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32}).save_pretrained(folder)


def speech(folder):
    import sentencepiece

    model = io.BytesIO()
    lines = (line for text in training_text() for line in text.splitlines())
    ids = {"bos_id": 0, "pad_id": 1, "eos_id": 2, "unk_id": 3}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines, model_writer=model, model_type="char", vocab_size=81, minloglevel=2, **ids
    )
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    both = {f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in sizes.items()}
    config = hf.SpeechT5Config(hidden_size=32, speech_decoder_prenet_units=32, speech_decoder_postnet_units=32, **both)
    hf.SpeechT5ForTextToSpeech(config).save_pretrained(folder)
    (folder / "spm_char.model").write_bytes(model.getvalue())
    hf.SpeechT5Tokenizer(str(folder / "spm_char.model")).save_pretrained(folder)
    hf.SpeechT5FeatureExtractor().save_pretrained(folder)
    hf.SpeechT5HifiGan(hf.SpeechT5HifiGanConfig(upsample_initial_channel=32)).save_pretrained(folder.parent / "vocoder")
    np.random.default_rng(0).normal(size=512).astype(np.float32).tofile(folder.parent / "low.bin")


def diffusion(folder):
    import diffusers
    from safetensors.torch import save_file
    from tokenizers.pre_tokenizers import ByteLevel

    letters = sorted(ByteLevel.alphabet())
    tokens = ["<|startoftext|>", "<|endoftext|>", *letters, *(f"{letter}</w>" for letter in letters), "th"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    ids = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(
            block_out_channels=(32,) * 4,
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
        ),
        text_encoder=hf.CLIPTextModel(hf.CLIPTextConfig(**SMALL, vocab_size=len(tokens), **ids)),
        tokenizer=hf.CLIPTokenizer(vocab=vocabulary, merges=[("t", "h")], model_max_length=77),
        unet=diffusers.UNet2DConditionModel(
            sample_size=8,
            block_out_channels=(32, 32),
            layers_per_block=1,
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
            cross_attention_dim=32,
        ),
        scheduler=diffusers.DDIMScheduler(clip_sample=False, steps_offset=1),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(folder)
    (lora := folder.parent / "lora").mkdir()
    name = "lora_unet_mid_block_attentions_0_transformer_blocks_0_attn1_to_q"
    factors = {f"{name}.lora_down.weight": torch.randn(2, 32), f"{name}.lora_up.weight": torch.randn(32, 2)}
    save_file(factors, lora / "ink.safetensors")


if __name__ == "__main__":
    torch.manual_seed(0)
    for name, write in {"vision": vision, "text2speech": speech, "image_generation": diffusion}.items():
        write(Path(sys.argv[1], name))
