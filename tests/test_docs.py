"""The manual's examples run, and its links lead somewhere when it is read as plain files."""

import re

import pytest

from tests.manual import BLOCK, PAGES, name_of, program_of, run, uses_a_trainer

GUIDES = [page for page in PAGES if (code := program_of(page)) and not uses_a_trainer(code)]


@pytest.mark.parametrize("page", GUIDES, ids=name_of)
def test_the_examples_run(page, tmp_path, request):
    run(program_of(page), tmp_path, request)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)]+)\)", BLOCK.sub("", page.read_text())):
        name, _, anchor = target.partition("#")
        file = page.parent / name if name else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", BLOCK.sub("", file.read_text()), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
