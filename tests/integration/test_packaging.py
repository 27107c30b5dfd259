"""The project as users install it: outside the checkout, from a wheel or a git URL."""

import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source"
    for folder in ("common", "client", "server"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / file, copy)
    return copy


def wheel_of(source):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=source)
    (wheel,) = (source / "dist").iterdir()
    return wheel


def git_url_of(source):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "test"]):
        run("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel_of, git_url_of])
def test_an_installed_copy_runs_the_replay(package, source, tmp_path):
    # It borrows our dependencies, so that no network is needed. Python does not follow the .pth
    # files of a borrowed folder, so the checkout itself stays out of reach.
    venv.create(tmp_path / "venv")
    (site,) = (tmp_path / "venv").glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = tmp_path / "venv/bin/python"
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *options, package(source), cwd=tmp_path)
    shutil.rmtree(source)

    where = run(python, "-c", "import hushgram_server as s; print(s.__file__)", cwd=tmp_path)
    assert where.startswith(str(site))
    replay = [tmp_path / "venv/bin/hushgram", "replay", ROOT / "examples/data/flights.csv.gz"]
    options = "--time dep_time --value carrier --epoch 1w --epsilon 2 --html report.html"
    assert "69,369 reports" in run(*replay, *options.split(), cwd=tmp_path)
    assert "metrics.toml" in run(tmp_path / "venv/bin/hushgram", "init", cwd=tmp_path)


def test_the_wheel_ships_its_types(source):
    names = zipfile.ZipFile(wheel_of(source)).namelist()
    assert sum(name.endswith("/py.typed") for name in names) == 3


def test_dependency_floors_match_the_generated_code():
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    generated = "".join(p.read_text() for p in (ROOT / "common/hushgram_common/v1").glob("*.py"))
    (grpcio,) = set(re.findall(r"GRPC_GENERATED_VERSION = '(.*)'", generated))
    (protobuf,) = set(re.findall(r"Protobuf Python Version: (.*)", generated))
    assert {f"grpcio>={grpcio}", f"protobuf>={protobuf}"} <= set(required)
