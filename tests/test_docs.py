"""The manual's examples run, and its links lead somewhere."""

import re
import shutil
import subprocess
import sys
import typing
from pathlib import Path

import pytest

from joulegauge.daemon.config import DaemonConfig
from joulegauge.tomlfile import load_toml
from joulegauge_search.config import read_config
from joulegauge_search.genome import Status

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("hardware/*.md")])


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", (ROOT / page).read_text())


@pytest.mark.parametrize("page", ["measure", "bench", "calibrate", "tune"])
def test_examples_that_need_no_hardware_run(page, tmp_path):
    shutil.copy(ROOT / "README.md", tmp_path)
    commands = [["bash", "-ec", text] for text in blocks(f"docs/{page}.md", "sh")]
    commands += [[sys.executable, "-c", text] for text in blocks(f"docs/{page}.md", "python")]
    assert commands
    for command in commands:
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def test_the_search_api_example_runs():
    command = [sys.executable, "-c", blocks("docs/own-search.md", "python")[0]]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.split()[0] in typing.get_args(Status), done.stderr


def test_the_example_project_config_loads(tmp_path):
    (tmp_path / "in.txt").touch()
    (tmp_path / "joulegauge.toml").write_text(blocks("docs/optimize.md", "toml")[0])
    assert read_config(tmp_path).binary == "prog"


def test_the_daemons_example_config_loads(tmp_path):
    (tmp_path / "daemon.toml").write_text(blocks("docs/lab.md", "toml")[0])
    assert load_toml(tmp_path / "daemon.toml", DaemonConfig).meter[0].channel[0].name == "node1"


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), anchor
