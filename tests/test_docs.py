"""Runs every example of the README and the manual."""

import doctest
import math
import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest

import sojourn as sj
from sojourn.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("plugins/*/README.md"))]
NUMBER = re.compile(r"\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?")


def is_like(shown, printed, slack):
    """The same words, and numbers within `slack`. Rounding errors may be any size."""
    pairs = zip(*([float(n.replace(",", "")) for n in NUMBER.findall(line)] for line in (shown, printed)), strict=True)
    same_words = NUMBER.sub("#", shown).split() == NUMBER.sub("#", printed).split()
    return same_words and all(math.isclose(a, b, rel_tol=slack, abs_tol=1e-9) for a, b in pairs)


def run_console(block, capsys, slack):
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
        words = shlex.split(command)
        status = main(words[words.index("sojourn") + 1 :])
        printed = "".join(capsys.readouterr())
        assert status == 0 or shown.strip(". \n"), printed
        lines = iter(printed.splitlines())
        for line in shown.splitlines():
            if line.strip() not in ("", "..."):
                assert any(is_like(line, other, slack) for other in lines), (
                    f"{command} did not print {line!r}:\n{printed}"
                )


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search("```(console|pycon|python|toml)", page.read_text())],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    for folder in ("examples", "tests"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    text, names = page.read_text(encoding="utf-8"), {}
    # A fit is a search, whose path depends on the last bits of the linear algebra.
    slack = 0.2 if "sojourn fit" in text else 1e-3
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if language == "console":
            run_console(block, capsys, slack)
        elif language == "toml" and block.startswith("kind ="):
            assert sj.solve(sj.from_dict(tomllib.loads(block))).jobs.mean() > 0
        elif language == "python" and "@conformance" in block:
            assert block == (ROOT / "examples/plugin/test_mm1.py").read_text()  # the packaging test runs it
        elif language == "python":
            exec(block, names)
        elif language == "pycon":
            test, failures = doctest.DocTestParser().get_doctest(block, names, page.name, str(page), 0), []
            runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
            runner.run(test, out=failures.append, clear_globs=False)
            assert not failures, "".join(failures)
            names = test.globs


def test_table_of_methods_is_current():
    assert runpy.run_path(str(ROOT / "docs/generate.py"))["methods_page"]() == (ROOT / "docs/methods.md").read_text(
        encoding="utf-8"
    )
