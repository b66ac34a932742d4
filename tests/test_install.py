"""joulegauge installed outside the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture
def install(tmp_path):
    """Installs a requirement in a new environment, and gives a function that runs joulegauge."""
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}

    def run(*arguments):
        command = [tmp_path / "venv/bin/joulegauge", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    def install(requirement):
        subprocess.run(
            [sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True
        )
        options = ["--quiet", "--python", tmp_path / "venv", "-c", ROOT / "requirements.lock"]
        subprocess.run(["uv", "pip", "install", *options, requirement], check=True)
        return run

    return install


def test_a_bare_wheel_measures_and_names_the_extras_that_it_lacks(install, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    run = install(next(tmp_path.glob("*.whl")))
    assert json.loads(run("run", "--json", "-", "true").stdout)["results"][0]["joules"] > 0
    assert "optimize" in run("--help").stdout
    assert "pip install '.[flash]'" in run("run", "--meter", "virtual", "true").stderr
    assert "pip install '.[search]'" in run("optimize").stderr
    assert "pip install '.[plot]'" in run("run", "--plot", "a.png", "true").stderr


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_an_install_from_git_builds_the_firmware_and_the_bench(install):
    run = install(f"joulegauge[flash] @ git+{ROOT.as_uri()}")
    done = run("run", "--meter", "virtual", "--json", "-", "sleep", "0.1")
    assert json.loads(done.stdout)["results"][0]["kind"] == "simulated", done.stderr
