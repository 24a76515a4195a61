"""Audio files to samples, and back."""

import io
from typing import Any

import numpy as np
import soundfile
import soxr

from ovship.errors import InputError

MAX_SECONDS = 2 * 3600
_RATES = range(4_000, 384_001)
_BLOCK_FRAMES = 1 << 16
# OpenAI's raw samples have this rate, which MP3 and Opus allow too.
_STREAM_RATE = 24_000
_ENCODINGS = {
    "wav": ("WAV", "PCM_16"),
    "flac": ("FLAC", "PCM_16"),
    "mp3": ("MP3", "MPEG_LAYER_III"),
    "opus": ("OGG", "OPUS"),
    "pcm": ("RAW", "PCM_16"),
}
_UNREADABLE = "the audio is damaged, or is not WAV, MP3, FLAC or Ogg"


def open_audio(data: bytes) -> Any:
    try:
        file = soundfile.SoundFile(io.BytesIO(data))
    except soundfile.SoundFileError:
        raise InputError(_UNREADABLE) from None
    if file.samplerate not in _RATES:
        raise InputError(f"the audio has {file.samplerate} samples a second; {_RATES[0]} to {_RATES[-1]} are read")
    return file


def read_samples(file: Any, rate: int) -> Any:
    """Mono. Read in blocks, because a small file can hold days of silence and a header can be wrong."""
    resampler = soxr.ResampleStream(file.samplerate, rate, 1)
    blocks, frames = [], 0
    try:
        with file:
            while len(block := file.read(_BLOCK_FRAMES, "float32", always_2d=True)):
                frames += len(block)
                if frames > MAX_SECONDS * file.samplerate:
                    raise InputError(f"the audio is longer than the limit of {MAX_SECONDS} seconds")
                blocks.append(resampler.resample_chunk(block.mean(axis=1)))
    except soundfile.SoundFileError:
        raise InputError(_UNREADABLE) from None
    samples = np.concatenate([*blocks, resampler.resample_chunk(np.zeros(0, np.float32), last=True)])
    if not (len(samples) and np.isfinite(samples).all()):
        raise InputError("the audio is empty, or its samples are not numbers")
    return samples


def encode_audio(samples: Any, rate: int, audio_format: str) -> bytes:
    if audio_format not in ("wav", "flac"):
        samples, rate = soxr.resample(samples, rate, _STREAM_RATE), _STREAM_RATE
    container, subtype = _ENCODINGS[audio_format]
    file = io.BytesIO()
    endian = "LITTLE" if container == "RAW" else "FILE"
    soundfile.write(file, np.clip(samples, -1, 1), rate, subtype, endian, container)
    return file.getvalue()
