import json
import re
import shlex
import shutil
import subprocess
import sys

import jsonschema
import pytest
import typer
import yaml

from ovship.api.builds import build_file, read_build_file
from ovship.cli.main import app
from ovship.deploy.build_schema import json_schema
from support.checkpoints import SMOL
from support.commands import ovship, serving
from support.kserve import ROOT, require_schema

EXAMPLES = ROOT / "examples"
PAGES = [
    *sorted(path for path in EXAMPLES.rglob("*") if path.suffix in (".md", ".yml") or path.name == "indexed-job.yaml"),
    *(ROOT / "docs" / f"{name}.md" for name in ("planning", "deploying")),
]


def commands_in(path):
    """Each `ovship` command's words, and the comment after it."""
    found = re.findall(r"(?:^ *(?:- )?|\| )ovship ([a-z-]+ [^|<>#\n]*)(?:# (.*))?", path.read_text(), re.MULTILINE)
    return [(shlex.split(words), comment) for words, comment in found]


def test_every_command_is_one_that_ovship_takes():
    group = typer.main.get_command(app)
    commands = [words for path in PAGES for words, _ in commands_in(path)]
    assert len(commands) > 20
    for name, *arguments in commands:
        group.commands[name].make_context(name, arguments)


@pytest.mark.parametrize("page", sorted((EXAMPLES / "failures").glob("*.md")), ids=lambda page: page.stem)
def test_a_walk_through_goes_as_it_says(page, tiny, tmp_path):
    shutil.copytree(EXAMPLES / "failures" / "llama-8b", tmp_path / "llama-8b")
    shutil.copytree(tiny, tmp_path / "model-store")
    commands = commands_in(page)
    assert commands
    for words, comment in commands:
        words = [tiny if word == SMOL else word for word in words]
        base = ["--base", "host"] if words[0] in ("build", "pack") else []
        done = ovship(*words, *base, status=int(comment.startswith("exits 1")), cwd=tmp_path)
        assert comment.partition(": ")[2] in done.stdout + done.stderr


def test_the_build_files_are_valid_and_the_pipelines_cover_them(monkeypatch):
    monkeypatch.setenv("REGISTRY", "registry.example.com/models")
    for path in EXAMPLES.rglob("ovship.yaml"):
        jsonschema.validate(yaml.safe_load(path.read_text()), json.loads(json_schema()))
        assert (path.parent / re.search(r"\$schema=(.*)", path.read_text())[1]).is_file()
    names = [recipe.name for recipe in read_build_file(EXAMPLES)]
    assert yaml.safe_load((EXAMPLES / "gitlab-ci.yml").read_text())["models"]["parallel"]["matrix"] == [
        {"MODEL": names}
    ]
    assert yaml.safe_load((EXAMPLES / "indexed-job.yaml").read_text())["spec"]["completions"] == len(names)


@pytest.mark.parametrize(
    ("schema", "name"), [("github-workflows", "github-actions.yml"), ("gitlab-ci", "gitlab-ci.yml")]
)
def test_a_pipeline_fits_its_services_schema(schema, name):
    require_schema(schema, EXAMPLES / name)


def test_the_retrieval_stack_finds_the_passage(tmp_path, monkeypatch):
    monkeypatch.delenv("IMAGE", raising=False)
    (outcome,) = build_file(EXAMPLES / "retrieval", overrides={"base": "host", "verify": False})
    assert outcome.error is None
    with serving("oci://retrieval:v1") as (url, _):
        command = [sys.executable, EXAMPLES / "retrieval" / "ask.py", "How long are model images kept?", url]
        passage, answer = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("\n", 1)
    assert "ninety days" in passage
    assert re.search("ninety|90", answer)
