"""A checkpoint for each task, and its export. Those that need the optimum extra run in its environment."""

import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from support.peers import ROOT, peer_program

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
WHISPER = "openai/whisper-tiny"
_work = tempfile.TemporaryDirectory(prefix="ovship-tasks-")


def with_optimum(*arguments, status=0):
    """Runs `ovship` where the optimum extra is installed."""
    done = subprocess.run(
        [peer_program("python"), "-m", "ovship", *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


@cache
def generated() -> Path:
    """A folder of tiny random checkpoints: vision, speech with its vocoder, and diffusion with a LoRA."""
    folder = Path(_work.name, "checkpoints")
    command = [peer_program("python"), "-m", "support.pipelines", folder]
    subprocess.run(command, cwd=ROOT / "tests", check=True, capture_output=True)
    return folder


@cache
def repository(task) -> Path:
    """A repository whose one model is named after the task. Do not change it."""
    folder = Path(_work.name, task)
    where = ["-o", folder, "--name", task]
    if task in ("embeddings", "rerank"):
        source = EMBEDDER if task == "embeddings" else RERANKER
        subprocess.run([sys.executable, "-m", "ovship", "export", source, *where], check=True, capture_output=True)
    elif task == "speech2text":
        with_optimum("export", WHISPER, *where)
    else:
        made = generated()
        options = {
            "vision": [],
            "text2speech": ["--vocoder", made / "vocoder", "--speaker-name", "low", "--speaker-path", made / "low.bin"],
            "image_generation": ["--loras", f"ink={made / 'lora'}:0.8,both=@ink:0.5", "--default-resolution", "64x64"],
        }
        with_optimum("export", made / task, *where, *options[task])
    return folder
