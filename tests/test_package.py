import subprocess
import sys
import tomllib
import zipfile

from ovship.report import json_schema
from support.peers import ROOT


def test_the_schema_matches_the_report():
    assert (ROOT / "schemas" / "ovship.schema.json").read_text() == json_schema(), "run `make schemas`"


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
