"""The examples in each release's README and docs still run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fusionkit as fk
from fixtures.outputs import register_plugins

PROGRAMS = sorted(Path(__file__).parent.glob("fixtures/*/programs"))
PAGES = sorted(step.parent for folder in PROGRAMS for step in folder.glob("*/step1.*"))
KINDS = ("distance", "graph", "learner", "loss", "normalizer", "solver", "strategy", "weighter")


def title(path):
    return "/".join(path.parts[path.parts.index("programs") - 1 :])


@pytest.mark.usefixtures("fresh_registry")
@pytest.mark.parametrize("page", PAGES, ids=title)
def test_the_examples_of_a_page(page, cli):
    shutil.copytree(page, ".", dirs_exist_ok=True)
    steps, names = sorted(page.glob("step*")), {"__name__": "__main__"}
    for step in [page.parent / "setup.py", *steps]:
        code = step.read_text("utf-8")
        if step.suffix == ".py":
            exec(compile(code, step, "exec"), names)
        else:
            for line in code.splitlines():
                cli(line.removeprefix("fusionkit "))


@pytest.mark.usefixtures("fresh_registry")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("programs", PROGRAMS, ids=title)
def test_a_plugin_from_the_template_still_conforms(programs, kind):
    register_plugins(programs.parent)
    results = list(fk.testing.run_checks(kind, "template"))
    assert results
    assert not [(check, failure) for check, failure in results if failure]


@pytest.mark.parametrize("programs", PROGRAMS, ids=title)
def test_the_plugin_tutorial(programs, tmp_path):
    """pip installs offline. pytest is left out, as `fusionkit check` runs the same checks."""
    script = f"""
        set -e
        python() {{ "{sys.executable}" "$@"; }}
        pip() {{
            python -m pip install --no-deps --no-index --no-build-isolation -t ../site .
            export PYTHONPATH="$PWD:../site${{PYTHONPATH:+:$PYTHONPATH}}"
        }}
        pytest() {{ :; }}
        fusionkit() {{ python -m fusionkit "$@"; }}
        source "$0"
    """
    command = ["bash", "-c", script, os.fspath(programs / "plugin-tutorial.sh")]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert all(part in printed for part in ("conforms", "margin = 0.8", "mine"))
