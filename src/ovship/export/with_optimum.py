"""The steps of the optimum route that need torch. They run in a child process."""

import json
import re
import tempfile
from pathlib import Path
from typing import Any

from ovship.checkpoint.values import Floats
from ovship.errors import InputError
from ovship.files import json_bytes
from ovship.graph.edits import Edits
from ovship.graph.reader import MODEL_XML
from ovship.quantize.with_nncf import compress_folder
from ovship.report import RecipeRecord

# ovship writes its own, for the target's release.
_TOKENIZER_FILE = re.compile(
    r"tokenizer.*|.*(special_tokens_map|added_tokens|vocab)\.json|chat_template\..*|.*\.(txt|model|py)"
)


def _load(checkpoint: Path, adapter: Path | None, trust_remote_code: bool, task: str, **settings: object) -> Any:
    from optimum.exporters.tasks import TasksManager

    kind = TasksManager.get_model_class_for_task(task.removesuffix("-with-past"))
    model = kind.from_pretrained(checkpoint, trust_remote_code=trust_remote_code, **settings)
    if adapter is None:
        return model
    from peft import PeftModel

    return PeftModel.from_pretrained(model, adapter).merge_and_unload()


def export(
    checkpoint: Path,
    adapter: Path | None,
    trust_remote_code: bool,
    folder: Path,
    task: str,
    recipe: RecipeRecord,
    rows: list[list[int]],
    edits: Edits | None,
    arguments: dict[str, Any],
) -> RecipeRecord:
    from optimum.exporters.openvino import main_export
    from optimum.intel import OVConfig

    scratch = Path(tempfile.mkdtemp())
    if adapter:
        _load(checkpoint, adapter, trust_remote_code, task).save_pretrained(scratch / "merged")
        checkpoint = scratch / "merged"
    # Left to itself, optimum takes a sentence-transformers model with its pooling, which OVMS would apply again.
    library = {} if task.startswith(("text-to-image", "text-to-audio")) else {"library_name": "transformers"}
    out = scratch / "out"
    try:
        main_export(
            str(checkpoint),
            out,
            task=task,
            trust_remote_code=trust_remote_code,
            ov_config=OVConfig(dtype="fp16"),
            convert_tokenizer=False,
            **library,
            **arguments,
        )
    except ValueError as error:
        if "trust_remote_code" not in str(error):
            raise
        raise InputError("the model brings its own code", hint="Read it, then pass --trust-remote-code.") from None
    if edits:
        edits.apply_to_file(out / MODEL_XML)
    if recipe.weight_format != "fp16":
        recipe = compress_folder(out, recipe, rows)
    _move_results(out, folder)
    return recipe


def _move_results(out: Path, folder: Path) -> None:
    for path in sorted(out.rglob("*")):
        name = path.relative_to(out)
        if path.is_dir() or _TOKENIZER_FILE.fullmatch(name.as_posix()):
            continue
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".json":
            (folder / name).write_bytes(json_bytes(json.loads(path.read_bytes(), object_hook=_without_paths)))
        else:
            path.replace(folder / name)


def _without_paths(document: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in document.items() if not key.endswith("name_or_path")}


def source_logits(
    checkpoint: Path,
    adapter: Path | None,
    trust_remote_code: bool,
    rows: list[list[int]],
    scored: int,
    as_written: bool,
) -> Floats:
    import torch

    # Only eager attention applies a soft cap.
    settings = {} if as_written else {"attn_implementation": "eager"}
    model = _load(checkpoint, adapter, trust_remote_code, "text-generation", dtype=torch.float32, **settings)
    with torch.no_grad():
        found: Floats = model(torch.tensor(rows)).logits[:, -scored:].numpy().copy()
    return found
