"""The project as users install it: outside the checkout, from a wheel or a git URL."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support.listeners import ConnectProxy
from tests.support.nginx import Nginx
from tests.support.secured import Secured

ROOT = Path(__file__).parents[2]
INSTALL = [
    "-m",
    "pip",
    "install",
    "--no-index",
    "--no-deps",
    "--no-build-isolation",
    "--ignore-installed",
    "--no-compile",
]


def run(*command, cwd, env=None):
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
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


def empty_environment(folder):
    venv.create(folder / "venv")
    (site,) = (folder / "venv").glob("lib/*/site-packages")
    return folder / "venv/bin/python", site


def borrowing_environment(folder):
    """It borrows our dependencies, so that no network is needed. Python does not follow the .pth
    files of a borrowed folder, so the checkout itself stays out of reach."""
    python, site = empty_environment(folder)
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return python, site


@pytest.mark.parametrize("package", [wheel_of, git_url_of])
def test_an_installed_copy_runs_the_replay(package, source, tmp_path):
    python, site = borrowing_environment(tmp_path)
    run(python, *INSTALL, package(source), cwd=tmp_path)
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


def client_wheel_of(source):
    return wheel_of(source / "client")


def client_git_url_of(source):
    return f"{git_url_of(source)}#subdirectory=client"


def copy_dependencies(distribution, site):
    """Stand in for pip's resolver, with the copies that we have."""
    for required in map(Requirement, distribution.requires or ()):
        if required.marker is None or required.marker.evaluate({"extra": ""}):
            for file in (found := metadata.distribution(required.name)).files:
                if file.suffix != ".pyc":
                    (site / file).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(file.locate(), site / file)
            copy_dependencies(found, site)


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    with Secured(tmp_path_factory.mktemp("secured")) as running:
        yield running


REPORTS = """
import os, sys
from hushgram_client import Device
metrics, ca, token, *servers = sys.argv[1:]
for server in servers:
    device = Device(metrics, server, os.urandom(4).hex(), ca=ca, token=token, timeout=60)
    print(device.close()["browser"].status)
assert "in a year" in device.controls.describe()
for line in ("from hushgram_client import Reader", "from hushgram_client.fleet import Gateway"):
    try:
        exec(line)
    except ImportError as error:
        print(error)
"""


@pytest.mark.parametrize("package", [client_wheel_of, client_git_url_of])
def test_the_client_alone_is_small_and_reports_over_tls(package, source, secured, tmp_path):
    python, site = empty_environment(tmp_path)
    run(sys.executable, *INSTALL, "--target", site, package(source), cwd=tmp_path)
    shutil.rmtree(source)
    copy_dependencies(*metadata.distributions(path=[str(site)]), site)
    files = [path for path in site.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 1_500_000  # Bytecode doubles it.
    assert not {".so", ".pyd", ".pyc"} & {path.suffix for path in files}

    passing = f"location / {{ grpc_pass grpcs://{secured.address}; }}"
    with Nginx(passing, tls=secured.pair) as nginx, ConnectProxy() as proxy:
        arguments = [secured.metrics, secured.ca, secured.token]
        arguments += [secured.address, nginx.address, secured.by_name]
        environment = {"PATH": os.defpath, "HTTPS_PROXY": f"http://{proxy.address}"}
        printed = run(python, "-c", REPORTS, *arguments, cwd=tmp_path, env=environment)
    *outcomes, reader, gateway = printed.splitlines()
    assert (outcomes, proxy.connections) == (["sent"] * 3, 1)
    assert re.match("Reader needs .* install the whole hushgram", reader)
    assert re.match("Gateway needs .* install the whole hushgram", gateway)


@pytest.mark.parametrize("order", [1, -1], ids=["client last", "client first"])
def test_the_client_and_the_whole_install_over_each_other(source, tmp_path, order):
    python, _ = borrowing_environment(tmp_path)
    for wheel in [wheel_of(source), client_wheel_of(source)][::order]:
        run(python, *INSTALL, wheel, cwd=tmp_path)
    program = f"""
from hushgram_client import Reader
from hushgram_server import LocalServer
with LocalServer({str(ROOT / "examples/metrics.toml")!r}) as server:
    print(server.device().flush()["system"].status, Reader(server.address).metric("system").name)"""
    assert run(python, "-c", program, cwd=tmp_path) in ("sent system\n", "not its turn system\n")


def test_the_clients_sdist_builds_the_files_and_version_of_the_whole(source, tmp_path):
    def contents(wheel):
        with zipfile.ZipFile(wheel) as archive:
            names = (n for n in archive.namelist() if re.match("hushgram_(client|common)/", n))
            return wheel.name.split("-")[1], {name: archive.read(name) for name in names}

    run(sys.executable, "-m", "hatchling", "build", "-t", "sdist", cwd=source / "client")
    shutil.unpack_archive(*(source / "client/dist").iterdir(), tmp_path / "unpacked", filter="data")
    assert contents(wheel_of(*(tmp_path / "unpacked").iterdir())) == contents(wheel_of(source))
