import re
import runpy
import shlex
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hornbeam.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    """Each is padded with the lines before it, so that a traceback points into the page."""
    text = page.read_text(encoding="utf-8")
    for block in re.finditer(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        yield "\n" * text.count("\n", 0, block.start(1)) + block[1]


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines() if line]
    return [shlex.split(line, comments=True) for line in lines]


@each_page
def test_code_blocks_run(page, tmp_path, monkeypatch):
    """The blocks of a page share their names, as they would in a reader's session."""
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        if "import onnxruntime" in block:
            pytest.importorskip("onnxruntime")
        exec(compile(block, page, "exec"), names)


@each_page
def test_no_block_is_left_untested(page):
    """Those marked `py` need a GPU, and tests/device runs them."""
    languages = set(re.findall(r"^ *```(.*)", page.read_text(encoding="utf-8"), re.MULTILINE)[::2])
    special = {"gpu.md": {"py"}, "command-line.md": {"toml"}}.get(page.name, set())
    assert languages <= {"python", "sh", "text", *special}


def test_the_command_line_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    loans = pd.DataFrame({"age": random.integers(18, 80, 300), "debt": random.random(300)})
    loans["bad"] = loans.debt > random.random(300)
    for folder in ("history", "recent"):
        Path(folder).mkdir()
        loans.to_parquet(f"{folder}/part.parquet")
    for name in ("loans", "later", "new"):
        loans.to_csv(f"{name}.csv", index_label="loan_id")

    page = ROOT / "docs" / "command-line.md"
    Path("settings.toml").write_text(*blocks(page, "toml"))
    assert any(">" in words for words in commands(page))
    for _, *words in commands(page):
        arguments, redirected = (words[:-2], words[-1]) if ">" in words else (words, None)
        assert main([*arguments, *["--trials", "1"] * ("tune" in words)]) == 0, words
        if redirected:
            assert tomllib.loads(capsys.readouterr().out)["objective"] == "logistic"
        capsys.readouterr()


@each_page
def test_commands_that_install_or_test_name_what_exists(page):
    """They cannot be run from inside the tests."""
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for words in commands(page):
        match words:
            case ["make", target]:
                assert target in targets
            case ["pip", "install", extra]:
                assert extra.strip(".[]") in project["optional-dependencies"]
            case [*_, "pytest", path]:
                assert (ROOT / path).exists()
            case _:
                assert (words[0], page.name) == ("hornbeam", "command-line.md")


@each_page
def test_links_lead_to_files_and_headings(page):
    links = re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8"))
    for path, anchor in links:
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


def test_the_parameter_reference_is_current():
    writer = runpy.run_path(str(ROOT / "docs" / "write_parameters.py"))
    assert writer["PAGE"].read_text(encoding="utf-8") == writer["render"](), "run `make docs`"


def test_the_quickstart_scores_well(capsys):
    runpy.run_path(str(ROOT / "examples" / "quickstart.py"))
    assert float(re.search(r"AUC: ([\d.]+)", capsys.readouterr().out)[1]) > 0.97
