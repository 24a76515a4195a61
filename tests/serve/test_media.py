"""Where images may come from, and how image and audio files are read."""

import base64
import io

import numpy as np
import openai
import pytest
import soundfile
from PIL import Image

from ovship.engine import audio
from ovship.engine.pictures import open_picture, to_tensor
from ovship.errors import InputError
from support.commands import serving
from support.served import client_of, picture, showing
from support.servers import http_server

# A text model says this once the image has been read.
WAS_READ = "takes no images"


def complaint(url, image_url):
    with pytest.raises(openai.BadRequestError) as raised:
        client_of(url).chat.completions.create(**showing(image_url, model=client_of(url).models.list().data[0].id))
    return raised.value.message


@pytest.fixture
def host():
    asked = []

    def answer(handler):
        asked.append(handler.path)
        handler.reply(*((302, b"", {"Location": "/moved"}) if handler.path == "/away" else (200, picture("red"))))

    with http_server(answer) as address:
        yield address, asked


def test_no_file_is_read_and_no_url_is_fetched_by_default(url, host, tmp_path):
    (path := tmp_path / "red.png").write_bytes(picture("red"))
    assert all("not read from files" in complaint(url, name) for name in (str(path), path.as_uri()))
    assert "not fetched" in complaint(url, f"http://{host[0]}/red.png")
    assert host[1] == []
    assert WAS_READ in complaint(url, "data:image/png;base64," + base64.b64encode(picture("red")).decode())
    assert "base64" in complaint(url, "data:image/png;base64,@@")


def test_only_what_is_allowed_is_read(scripted, host, tmp_path):
    (allowed := tmp_path / "allowed").mkdir()
    for path in (allowed / "a b.png", tmp_path / "allowed-not.png"):
        path.write_bytes(picture("red"))
    (allowed / "link.png").symlink_to(tmp_path / "allowed-not.png")
    address, asked = host
    with serving(scripted, "--allowed_local_media_path", allowed, "--allowed_media_domains", "127.0.0.1") as (url, _):
        for name in ("a b.png", str(allowed / "a b.png"), (allowed / "a b.png").as_uri(), f"http://{address}/red.png"):
            assert WAS_READ in complaint(url, name)
        for name in ("../allowed-not.png", str(tmp_path / "allowed-not.png"), "link.png", "absent.png", ".", "\0"):
            assert "not a file in the allowed folder" in complaint(url, name)
        assert "redirects are not followed" in complaint(url, f"http://{address}/away")
        other_name = address.replace("127.0.0.1", "localhost")
        for name in (f"http://{other_name}/no", f"http://127.0.0.1@{other_name}/no"):
            assert "not fetched from" in complaint(url, name)
    assert asked == ["/red.png", "/away"]


def test_a_picture_is_upright_on_white():
    file, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    Image.new("RGBA", (4, 2), (0, 0, 0, 0)).save(file, "PNG", exif=exif)
    pixels = to_tensor(open_picture(file.getvalue())).data
    assert (pixels.shape, pixels.min()) == ((1, 4, 2, 3), 255)


def test_a_bad_or_huge_picture_is_refused():
    for data in (b"", b"%!PS-Adobe-3.0 EPSF-3.0\n", picture("red")[:60]):
        with pytest.raises(InputError, match="damaged"):
            open_picture(data)
    Image.new("1", (9000, 9000)).save(file := io.BytesIO(), "PNG")
    with pytest.raises(InputError, match="pixels"):
        open_picture(file.getvalue())


def tone(rate):
    return (0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)).astype(np.float32)


@pytest.mark.parametrize("audio_format", ["wav", "flac", "mp3", "opus"])
def test_audio_keeps_its_pitch_and_length(audio_format):
    samples = audio.read_samples(audio.open_audio(audio.encode_audio(tone(22_050), 22_050, audio_format)), 16_000)
    assert len(samples) == pytest.approx(16_000, rel=0.05)
    assert np.abs(np.fft.rfft(samples[:16_000], 16_000)).argmax() == 440


def test_channels_are_mixed_and_bad_audio_is_refused(monkeypatch):
    soundfile.write(file := io.BytesIO(), np.stack([tone(8000), 0 * tone(8000)], 1), 8000, format="WAV")
    assert audio.read_samples(audio.open_audio(file.getvalue()), 16_000).max() == pytest.approx(0.25, abs=0.02)
    with pytest.raises(InputError, match="damaged"):
        audio.open_audio(b"RIFF")
    monkeypatch.setattr(audio, "MAX_SECONDS", 0.5)
    with pytest.raises(InputError, match="longer than"):
        audio.read_samples(audio.open_audio(file.getvalue()), 16_000)
