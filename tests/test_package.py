import re
import subprocess
import sys
import tomllib
import zipfile

import pytest

from support.commands import ovship
from support.generated import FILES
from support.peers import ROOT


@pytest.mark.parametrize("path", FILES)
def test_a_generated_file_is_up_to_date(path):
    assert (ROOT / path).read_text() == FILES[path](), "run `make generated`"


def test_links_between_the_pages_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {path}#{anchor}"


def test_the_shell_completes_commands_and_options():
    def completions(*words):
        asked = {"_OVSHIP_COMPLETE": "complete_bash", "COMP_WORDS": " ".join(words), "COMP_CWORD": str(len(words) - 1)}
        return ovship(env=asked).stdout.split()

    assert completions("ovship", "expo") == ["export"]
    assert completions("ovship", "export", "--weight-format", "int") == ["int8", "int4"]
    # The script is for the shell that runs the command. `exit` keeps that from replacing itself with it.
    under = '"$0" "$@"; exit $?'
    assert "_OVSHIP_COMPLETE" in ovship("--show-completion", prefix=("bash", "-c", under)).stdout
    assert "sh not supported" in ovship("--show-completion", prefix=("sh", "-c", under), status=1).stderr


def test_the_wheel_carries_templates_and_schemas_and_needs_no_torch(tmp_path):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True)
    names = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    shipped = [path for folder in ("templates", "schemas") for path in (ROOT / folder).rglob("*") if path.is_file()]
    assert {f"ovship/{path.relative_to(ROOT)}" for path in shipped} <= names
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert not [name for name in needed if name.startswith(("torch", "optimum"))]


def test_help_imports_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ovship", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"openvino", "numpy", "pydantic", "transformers", "huggingface_hub", "requests"}
