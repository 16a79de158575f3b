"""The examples of the pages that use a trainer run, each in a process of its own."""

import pytest

from tests.manual import PAGES, name_of, program_of, run, uses_a_trainer


@pytest.mark.parametrize("page", [p for p in PAGES if uses_a_trainer(program_of(p))], ids=name_of)
def test_the_examples_run(page, tmp_path, request):
    run(program_of(page), tmp_path, request)
