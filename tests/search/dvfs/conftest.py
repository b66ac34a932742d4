"""Hooked programs and fake cpufreq trees for the DVFS tests."""

import shutil
from pathlib import Path

import pytest

from joulegauge_search.dvfs import binary
from search.dvfs.fake_sysfs import make_tree

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    def make(build, **texts):
        folder = tmp_path_factory.mktemp("project")
        shutil.copytree(PROGRAMS, folder, dirs_exist_ok=True)
        for name, text in texts.items():
            (folder / name.replace("_", ".")).write_text(text)
        (folder / "joulegauge.toml").write_text(f'build = "{build}"\nbinary = "prog"\n')
        return folder

    return make


@pytest.fixture(scope="session")
def phases(project, tmp_path_factory):
    out = tmp_path_factory.mktemp("built") / "phases"
    binary.build(project("gcc -O2 -g -Wall -Werror -pthread -o prog phases.c"), out)
    return out


@pytest.fixture
def policy(tmp_path):
    """The one policy of an acpi-cpufreq machine whose sysfs is `tmp_path / "sys"`."""
    return make_tree(tmp_path / "sys")[0]
