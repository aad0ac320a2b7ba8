"""The built distribution, and a third party's plugin beside it, in fresh environments."""

import json
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest
from uv import find_uv_bin

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PLUGINS = sorted(path.parent.name for path in ROOT.glob("plugins/*/README.md"))
MM1 = '{"kind": "queue", "arrival": {"kind": "poisson", "rate": 0.5}, "service": {"kind": "exponential", "rate": 1}}'


class Environment:
    """A new virtual environment. It borrows our dependencies, but nothing of the checkout."""

    def __init__(self, folder):
        self.folder, self.python = folder, folder / "env" / Path(sys.executable).relative_to(sys.prefix)
        self.run(find_uv_bin(), "venv", "--quiet", "--python", sys.executable, "env")
        borrowed = folder / "borrowed"
        borrowed.mkdir()
        for entry in Path(sysconfig.get_path("purelib")).iterdir():
            if "sojourn" not in entry.name:
                (borrowed / entry.name).symlink_to(entry)
        self.packages = Path(
            self.run(self.python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip()
        )
        (self.packages / "borrowed.pth").write_text(str(borrowed))

    def run(self, *command):
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def pip(self, *arguments):
        self.run(find_uv_bin(), "pip", *arguments, "--python", self.python)

    def install(self, what):
        self.pip("install", "--no-deps", "--no-build-isolation", "--offline", what)

    def sojourn(self, *arguments):
        return json.loads(self.run(self.python.with_name("sojourn"), *arguments, "--json"))


def test_every_plugin_is_listed_everywhere():
    modules = [f"sojourn_{name}" for name in PLUGINS]
    tool = PROJECT["tool"]
    assert sorted(path.parents[1].name for path in ROOT.glob("plugins/*/sojourn_*/__init__.py")) == PLUGINS
    assert PROJECT["project"]["entry-points"]["sojourn.solvers"] == dict(zip(PLUGINS, modules, strict=True))
    assert tool["hatch"]["build"]["targets"]["wheel"]["packages"][1:] == [f"plugins/{n}/sojourn_{n}" for n in PLUGINS]
    assert tool["mypy"]["packages"][1:] == tool["importlinter"]["root_packages"][1:] == modules
    _, independent, unnamed, below = tool["importlinter"]["contracts"]
    assert independent["modules"] == unnamed["forbidden_modules"] == below["source_modules"] == modules


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_install_from_a_git_url(tmp_path):
    environment = Environment(tmp_path)
    environment.pip("install", "--no-deps", "--no-build-isolation", f"git+{ROOT.as_uri()}")
    assert environment.sojourn("solve", ROOT / "examples/api_server.toml")["exact"]


def test_wheel_with_a_third_party_plugin_and_a_broken_one(tmp_path):
    environment = Environment(tmp_path)
    environment.run(
        find_uv_bin(), "build", "--wheel", "--no-build-isolation", "--python", sys.executable, "-o", ".", ROOT
    )
    environment.install(next(tmp_path.glob("*.whl")))
    (tmp_path / "mm1.json").write_text(MM1)

    def reasons():
        return {verdict["method"]: verdict["reason"] for verdict in environment.sojourn("methods", "mm1.json")}

    ours = reasons()
    assert not [reason for reason in ours.values() if "failed to import" in reason]
    environment.install(shutil.copytree(ROOT / "examples/plugin", tmp_path / "plugin"))
    assert reasons() == ours | {"mm1": "closed form"}
    assert environment.sojourn("solve", "mm1.json")["method"] == "mm1"
    assert " passed" in environment.run(environment.python, "-m", "pytest", "-q", "plugin/test_mm1.py")

    (environment.packages / "sojourn_mm1.py").unlink()  # it may be a link into the installer's cache
    (environment.packages / "sojourn_mm1.py").write_text("assert False, 'needs a licence key'")
    assert reasons() == ours | {"mm1": "failed to import: AssertionError: needs a licence key"}
    assert environment.sojourn("solve", "mm1.json")["jobs"]["mean"] == pytest.approx(1)

    environment.pip("uninstall", "sojourn-mm1")
    assert reasons() == ours
