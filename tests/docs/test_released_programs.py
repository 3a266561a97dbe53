"""The examples in each release's README and docs still run.

Those that today's docs hold unchanged are left to ``test_docs``.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fusionkit as fk
from fixtures import examples
from fixtures.outputs import register_plugins

PROGRAMS = sorted(Path(__file__).parents[1].glob("fixtures/*/programs"))
TODAY = examples.programs()
TUTORIAL = "plugin-tutorial.sh"
KINDS = ("distance", "graph", "learner", "loss", "normalizer", "solver", "strategy", "weighter")


def title(path):
    return "/".join(path.parts[path.parts.index("programs") - 1 :])


def files_in(programs):
    """Less the caches that tools leave there."""
    paths = [*programs.glob("[!.]*.*"), *programs.glob("[!._]*/*")]
    return {path.relative_to(programs).as_posix(): path.read_text("utf-8") for path in paths}


def changed_pages(then, now):
    """The pages whose examples, or the setup before them, differ from those of the docs."""

    def program(files, page):
        return {name: files[name] for name in files if name.startswith((f"{page}/", "setup.py"))}

    pages = sorted({name.partition("/")[0] for name in then if "/" in name})
    return [page for page in pages if program(then, page) != program(now, page)]


RECORDED = {programs: files_in(programs) for programs in PROGRAMS}
PAGES = [folder / page for folder, then in RECORDED.items() for page in changed_pages(then, TODAY)]
TUTORIALS = [folder for folder, then in RECORDED.items() if then[TUTORIAL] != TODAY[TUTORIAL]]


def test_every_release_has_its_programs():
    models = Path(__file__).parents[1].glob("fixtures/*/models.tar.xz")
    assert {path.parent for path in models} == {path.parent for path in PROGRAMS}


def test_a_page_is_run_once_the_docs_differ_from_it():
    then = {"setup.py": "", "a/step1.py": "1", "b/step1.py": "2"}
    assert changed_pages(then, then | {"c/step1.py": "3"}) == []
    assert changed_pages(then, then | {"a/step1.py": "3"}) == ["a"]
    assert changed_pages(then, {"setup.py": "", "a/step1.py": "1"}) == ["b"]
    assert changed_pages(then, then | {"setup.py": "x = 1"}) == ["a", "b"]


@pytest.mark.usefixtures("fresh_registry")
@pytest.mark.parametrize("page", PAGES, ids=title)
def test_the_examples_of_a_page(page, cli):
    shutil.copytree(page, ".", dirs_exist_ok=True)
    steps = sorted(page.glob("step*"), key=lambda step: int(step.stem.removeprefix("step")))
    names = {"__name__": "__main__"}
    for step in [page.parent / "setup.py", *steps]:
        code = step.read_text("utf-8")
        if step.suffix == ".py":
            exec(compile(code, step, "exec"), names)
        else:
            for line in code.splitlines():
                cli("", *shlex.split(line)[1:])


@pytest.mark.usefixtures("fresh_registry")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("programs", PROGRAMS, ids=title)
def test_a_plugin_from_the_template_still_conforms(programs, kind):
    register_plugins(programs.parent)
    results = list(fk.testing.run_checks(kind, "template"))
    assert results
    assert not [(check, failure) for check, failure in results if failure]


@pytest.mark.parametrize("programs", TUTORIALS, ids=title)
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
    command = ["bash", "-c", script, os.fspath(programs / TUTORIAL)]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert all(part in printed for part in ("conforms", "margin = 0.8", "mine"))
