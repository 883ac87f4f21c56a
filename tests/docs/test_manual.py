"""The manual agrees with the code, and its links lead somewhere."""

import re
import runpy
import tomllib
from pathlib import Path

import pytest

import tilewright
from tests.compatibility.harness import list_flags
from tilewright.cli import main
from tilewright.workflows.settings import Settings

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.M | re.S)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Yield the file and the anchor of each link within the repository."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def test_the_generated_pages_are_current():
    pages = runpy.run_path(ROOT / "docs" / "generate_reference.py")["current_pages"]()
    stale = [path.name for path, content in pages.items() if path.read_text() != content]
    assert not stale, "Write them again with: python docs/generate_reference.py"


def test_every_link_resolves():
    broken = [
        f"{page.name}: {path.name}#{anchor}"
        for page in PAGES
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    index = ROOT / "docs" / "README.md"
    assert set(PAGES) - {path for path, _ in links(index)} <= {index, ROOT / "README.md"}


def test_the_paths_that_the_manual_and_the_code_cite_exist():
    sources = [path for folder in ROOT.glob("tilewright/*/") for path in folder.rglob("*.py")]
    texts = [path.read_text() for path in (*sources, *ROOT.glob("benchmarks/*.py"))]
    cited = {path for text in texts for path in re.findall(r"\bdocs/[\w/-]+\.md", text)}
    folders = "tilewright|gpu_runner|pipelines|sampling|sql|tests|benchmarks|examples|packaging"
    for page in PAGES:
        cited.update(re.findall(rf"`((?:{folders})/[\w/.-]*)`", prose(page)))
    assert [path for path in sorted(cited) if not (ROOT / path).exists()] == []


def test_every_command_in_a_code_block_has_the_flags_that_it_is_given():
    flags = list_flags(main)
    lines = [
        line
        for page in PAGES
        for language, code in CODE_BLOCK.findall(page.read_text())
        if language == "sh"
        for line in re.findall(r"^ *(tilewright [^#\n]*)", code.replace("\\\n", ""), re.M)
    ]
    assert len(lines) > 50
    for line in lines:
        words = line.partition(" -- ")[0].split()  # the rest is another program's
        command = flags.get(" ".join(words[:3])) or flags[" ".join(words[:2])]
        assert {word for word in words if re.match(r"--?[a-z]", word)} <= command.keys(), line


def test_the_example_settings_are_valid():
    for page in PAGES:
        for language, code in CODE_BLOCK.findall(page.read_text()):
            if language == "toml" and re.search(r"^\[", code, re.M):
                Settings.model_validate(tomllib.loads(code))


@pytest.mark.parametrize("name", tilewright.__all__)
def test_the_api_page_names_all_that_is_public(name):
    page = (ROOT / "docs" / "reference" / "api.md").read_text()
    public = getattr(tilewright, name)
    members = vars(public) if isinstance(public, type) else ()
    for member in (name, *(member for member in members if not member.startswith("_"))):
        assert re.search(rf"[`.]{member}[`(]", page), member
