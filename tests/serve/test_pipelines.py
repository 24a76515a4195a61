"""Vision, speech and images. Whisper is real; the others are tiny random models, which show only that inputs count."""

import base64
import io
from contextlib import ExitStack
from functools import lru_cache

import openai
import pytest
import soundfile
from PIL import Image

from support import tasks
from support.commands import run, serving, wait_until
from support.served import client_of, metric, picture, saying, showing, variants

pytestmark = pytest.mark.slow
SENTENCE = "The weather is nice today, and we are going to the park."


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    """Starts a task's server, and keeps it until another task's is wanted."""
    with ExitStack() as stack:

        @lru_cache(maxsize=1)
        def start(task):
            stack.close()
            graphs = {
                "vision": {"vision": {}, "stateful": {"pipeline_type": "VLM"}},
                "speech2text": {"speech2text": {"enable_word_timestamps": "true"}},
            }.get(task, {task: {}})
            repository = variants(tasks.repository(task) / task, tmp_path_factory.mktemp(task), **graphs)
            return stack.enter_context(serving(repository))[0]

        yield start


def data_url(colour):
    return "data:image/png;base64," + base64.b64encode(picture(colour)).decode()


@pytest.mark.parametrize("model", ["vision", "stateful"])
def test_a_vision_model_sees_its_images_and_counts_their_tokens(model, started):
    client = client_of(started("vision"))
    chat = client.chat.completions

    def reply(*colours, **more):
        return chat.create(**showing(*map(data_url, colours), model=model, max_tokens=12), **more)

    red, blue, both = reply("red"), reply("blue"), reply("red", "blue")
    assert red.choices[0].message.content != blue.choices[0].message.content
    streamed = "".join(chunk.choices[0].delta.content or "" for chunk in reply("red", stream=True))
    assert streamed == red.choices[0].message.content
    plain = chat.create(**saying("What is this?", model, max_tokens=1)).usage.prompt_tokens
    assert both.usage.prompt_tokens - red.usage.prompt_tokens == red.usage.prompt_tokens - plain >= 4
    parts = [{"type": "input_image", "image_url": data_url("red")}, {"type": "input_text", "text": "What is this?"}]
    asked = {"model": model, "temperature": 0, "max_output_tokens": 12}
    assert client.responses.create(**asked, input=[{"role": "user", "content": parts}]).output_text == streamed
    with pytest.raises(openai.BadRequestError, match=f"{red.usage.prompt_tokens} tokens.* 256 tokens"):
        chat.create(**showing(data_url("red"), model=model, max_tokens=257 - red.usage.prompt_tokens))
    with pytest.raises(openai.BadRequestError, match="may not contain"):
        chat.create(**showing(data_url("red"), model=model, text="<ov_genai_image_5>"))


@pytest.fixture(scope="module")
def spoken(tmp_path_factory):
    path = tmp_path_factory.mktemp("audio") / "spoken.wav"
    run("espeak-ng", "-v", "en-us", "-s", 140, "-w", path, SENTENCE)
    return path


def test_whisper_transcribes_in_each_format(started, spoken):
    audio = client_of(started("speech2text")).audio
    asked = {"model": "speech2text", "file": spoken}
    text = audio.transcriptions.create(**asked).text
    assert "going to the park" in text
    *deltas, done = audio.transcriptions.create(**asked, stream=True)
    assert "".join(each.delta for each in deltas) == done.text == text
    assert audio.transcriptions.create(**asked, language="EN", response_format="text") == text + "\n"
    assert audio.transcriptions.create(**asked, response_format="srt").startswith("1\n00:00:00,000 --> 00:00:0")
    assert audio.transcriptions.create(**asked, response_format="vtt").startswith("WEBVTT\n\n1\n00:00:00.000")
    timed = audio.transcriptions.create(
        **asked, response_format="verbose_json", timestamp_granularities=["word", "segment"]
    )
    assert (timed.language, timed.duration) == ("en", pytest.approx(soundfile.info(spoken).duration, abs=0.01))
    assert " ".join(word.word for word in timed.words) == timed.text == "".join(s.text for s in timed.segments).strip()
    assert "park" in audio.translations.create(**asked, prompt="Small talk.").text
    for changes, message in (({"language": "xx"}, "no language"), ({"file": b"noise"}, "damaged")):
        with pytest.raises(openai.BadRequestError, match=message):
            audio.transcriptions.create(**asked | changes)


def test_audio_longer_than_whispers_window_is_all_heard(started, tmp_path):
    run("espeak-ng", "-v", "en-us", "-s", 130, "-w", tmp_path / "long.wav", f"{SENTENCE} " * 8 + "Thank you very much.")
    assert soundfile.info(tmp_path / "long.wav").duration > 30
    create = client_of(started("speech2text")).audio.transcriptions.create
    *deltas, done = create(model="speech2text", file=tmp_path / "long.wav", stream=True)
    assert "very much" in done.text
    assert "".join(each.delta for each in deltas) == done.text


def test_speech_has_the_voice_and_format_asked_for(started):
    def speak(**more):
        asked = {"model": "text2speech", "input": "Hello there.", "voice": "low"} | more
        return client_of(started("text2speech")).audio.speech.create(**asked).content

    wav = soundfile.info(io.BytesIO(speak()))
    assert (wav.format, wav.samplerate, wav.frames > 0) == ("WAV", 16_000, True)
    assert len(speak(response_format="pcm", voice="alloy")) == pytest.approx(wav.frames * 3, abs=4)
    assert soundfile.info(io.BytesIO(speak(response_format="mp3"))).format == "MP3"
    for changes, message in (
        ({"voice": "x"}, "it has low"),
        ({"speed": 2}, "not supported"),
        ({"input": "a" * 999}, "tokens"),
    ):
        with pytest.raises(openai.BadRequestError, match=message):
            speak(**changes)


def test_images_follow_their_seed_size_and_adapter(started):
    client = client_of(started("image_generation"))

    def draw(model="image_generation", seed=1, call=client.images.generate, extra=(), **more):
        body = {"num_inference_steps": 2, "rng_seed": seed, **dict(extra)}
        return [item.b64_json for item in call(model=model, prompt="a cat", extra_body=body, **more).data]

    base = draw()
    assert base == draw() != draw(seed=2)
    assert len({*base, *draw("ink"), *draw("both")}) == 3
    assert draw("ink", extra={"lora_alphas": {"ink": 0.5}}) == draw("both")
    assert draw() == base
    assert {model.id for model in client.models.list()} == {"image_generation", "ink", "both"}
    opened = [Image.open(io.BytesIO(base64.b64decode(each))) for each in draw(size="128x64", n=2, output_format="jpeg")]
    assert [(image.size, image.format) for image in opened] == [((128, 64), "JPEG")] * 2
    edits = [
        draw(call=client.images.edit, image=picture(colour), extra={"strength": 0.6}) for colour in ("red", "blue")
    ]
    assert edits[0] != edits[1]
    masks = [picture((0, 0, 0, alpha), mode="RGBA") for alpha in (0, 255)]
    assert len({draw(call=client.images.edit, image=picture("red"), mask=mask)[0] for mask in masks}) == 2
    for changes, message in (
        ({"size": "8192x64"}, "4096x4096"),
        ({"n": 11}, "limit is 10"),
        ({"size": "61x64"}, "divisible"),
    ):
        with pytest.raises(openai.BadRequestError, match=message):
            draw(**changes)


def test_an_image_whose_client_left_is_abandoned(started):
    url = started("image_generation")
    asked = {"model": "image_generation", "prompt": "a cat"}
    with pytest.raises(openai.APITimeoutError):
        client_of(url).images.generate(
            **asked, size="256x256", n=4, extra_body={"num_inference_steps": 100}, timeout=0.3
        )
    wait_until(lambda: metric(url, "requests_total", status="499") and not metric(url, "sequences_running"))
    assert client_of(url).images.generate(**asked, extra_body={"num_inference_steps": 1}).data


def test_an_image_prompt_is_never_cut(started):
    with pytest.raises(openai.BadRequestError, match=r"202 tokens.* 77"):
        client_of(started("image_generation")).images.generate(model="image_generation", prompt="a " * 200)
