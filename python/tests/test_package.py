"""Installs the package as a user would, with a directory of wheels in place of an index."""

import asyncio
import importlib.metadata
import json
import os
import re
import subprocess
import sys
import tomllib
import venv
import zipfile

import pytest

from support import ROOT

ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "PYTHON"))}


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, env=ENVIRONMENT, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """Packs the installed dependencies into wheels again."""
    directory = tmp_path_factory.mktemp("index")
    for name in ("websockets", "flit_core"):
        package = importlib.metadata.distribution(name)
        tag = re.search(r"Tag: (\S+)", package.read_text("WHEEL"))[1]
        with zipfile.ZipFile(directory / f"{name}-{package.version}-{tag}.whl", "w") as wheel:
            for file in package.files:
                if file.parts[0] != ".." and file.suffix != ".pyc" and file.name != "direct_url.json":
                    wheel.writestr(str(file), file.read_binary())
    return directory


@pytest.fixture(params=["wheel", "git"])
def requirement(request, tmp_path):
    if request.param == "git":
        if not (ROOT / ".git").exists():
            pytest.skip("not a clone")
        return f"git+{ROOT.as_uri()}#subdirectory=python"
    build = ["wheel", "-q", "--no-deps", "--no-index", "--no-build-isolation", ROOT / "python"]
    run(sys.executable, "-m", "pip", *build, cwd=tmp_path)
    return next(tmp_path.glob("hermod_broker-*-py3-none-any.whl"))


@pytest.fixture
def python(requirement, index, tmp_path):
    venv.create(tmp_path / "fresh", symlinks=True)
    python = tmp_path / "fresh/bin/python"
    install = ["install", "-q", "--no-compile", "--no-index", "--find-links", index, requirement]
    run(sys.executable, "-m", "pip", "--python", python, *install, cwd=tmp_path)
    return python


async def test_a_fresh_install_runs_the_readme_sample(python, broker, tmp_path):
    sample = re.search(r"```python\n(.*?)```", (ROOT / "python/README.md").read_text(), re.DOTALL)[1]
    sample = sample.replace("http://127.0.0.1:3000", broker.url) + "print(hermod.__file__)"
    *printed, origin = (await asyncio.to_thread(run, python, "-W", "error", "-c", sample, cwd=tmp_path)).splitlines()
    assert printed == ["news/eu Hello, World", "HELLO"]
    assert origin.startswith(str(tmp_path / "fresh"))
    assert list(tmp_path.glob("fresh/lib/*/site-packages/hermod/py.typed"))


def test_the_version_is_that_of_the_release():
    project = tomllib.loads((ROOT / "python/pyproject.toml").read_text())["project"]
    assert project["version"] == json.loads((ROOT / "js/package.json").read_text())["version"]
