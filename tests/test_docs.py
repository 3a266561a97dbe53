"""The docs' examples run. Blocks marked ``shell`` or ``text`` are the only ones that don't."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fusionkit as fk

ROOT = Path(__file__).parents[1]
TUTORIAL = ROOT / "docs/plugin-tutorial.md"
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {TUTORIAL})]


def blocks(page):
    pattern = r'^```(python|sh|toml)(?: title="(.*?)")?\n(.*?)^```'
    return re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.usefixtures("fresh_registry")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_examples(page, cli):
    quick_start = blocks(ROOT / "docs/index.md")[0][2].partition("model =")[0]
    exec(quick_start, names := {"__name__": "__main__"})
    for language, file, code in blocks(page):
        if file:
            Path(file).write_text(code)
        elif language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                cli(line.removeprefix("fusionkit "))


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
    for _, file, code in blocks(TUTORIAL):
        script += f"cat > {file} <<'END'\n{code}END\n" if file else code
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
