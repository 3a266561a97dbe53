"""The docs' examples run, except ``shell`` blocks, and print the words of their "Output" blocks."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import fusionkit as fk
from fixtures.examples import PAGES, ROOT, SELF_CONTAINED, blocks, quick_start, tutorial_script


def words(output):
    """Numbers and their order are left out, as they change with the libraries' versions.

    So is the note on which form of the best view came first.
    """
    output = re.sub(r"\((tuned by \w+|recalibrated)\)", "", output)
    return set(re.findall(r"[A-Za-z]{2,}", output))


@pytest.mark.usefixtures("fresh_registry")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_examples(page, cli, capsys):
    names, printed = {"__name__": "__main__"}, ""
    if page.stem not in SELF_CONTAINED:
        exec(quick_start(), names)
    for language, title, code in blocks(page, "python|sh|toml|text"):
        if language == "text":
            if title == "Output":
                assert words(code) <= words(printed), f"The example now prints:\n{printed}"
        elif title:
            Path(title).write_text(code)
        elif language == "python":
            exec(code, names)
            printed = capsys.readouterr().out
        else:
            commands = [shlex.split(line) for line in code.replace("\\\n", "").splitlines()]
            assert all(command[0] == "fusionkit" for command in commands)
            printed = "".join(cli("", *command[1:]) for command in commands)


def test_the_plugin_tutorial(tmp_path):
    """As written, except that pip installs offline into a folder of its own."""
    offline = "--no-deps --no-index --no-build-isolation"
    script = f"""
        set -e
        python() {{ "{sys.executable}" "$@"; }}
        pip() {{ python -m pip install {offline} -t ../site .; export PYTHONPATH="$PWD:../site"; }}
        pytest() {{ python -m pytest -p no:cacheprovider; }}
        fusionkit() {{ python -m fusionkit "$@"; }}
    """
    script += tutorial_script()
    environment = os.environ | {"PYTEST_ADDOPTS": f"-c {os.devnull}"}
    printed = subprocess.check_output(
        ["bash", "-c", script], cwd=tmp_path, env=environment, text=True
    )
    assert all(part in printed for part in ("conforms", "margin = 0.8", "mine"))


def test_the_table_of_methods_is_complete():
    page = (ROOT / "docs/methods.md").read_text("utf-8")
    assert all(
        f"`{name}`" in page for kind in ("strategy", "weighter") for name in fk.available(kind)
    )
