"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from trajfeed.shards.synthetic import taxi_trips, write_porto_csv

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run -->\s*)?^```(\w*)\n(.*?)^```", re.M | re.S)
COMMAND = """
from trajfeed.tools.main import app as _app
assert not _app({!r}, standalone_mode=False)
"""


def program_of(page):
    """A page's Python blocks and `$ trajfeed` lines, in order, as one program."""
    parts = []
    for skipped, language, code in BLOCK.findall(page.read_text()):
        if language == "python" and not skipped:
            parts.append(code)
        elif language == "console" and not skipped:
            lines = re.findall(r"^\$ trajfeed (.*)", code.replace("\\\n", " "), re.M)
            parts += [COMMAND.format(shlex.split(line, comments=True)) for line in lines]
    return "\n".join(parts)


@pytest.mark.parametrize("page", list(filter(program_of, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, request):
    program, environment = program_of(page), {**os.environ, "TMPDIR": str(tmp_path)}
    if "s3://bucket" in program:
        s3 = request.getfixturevalue("s3")
        program = program.replace("s3://bucket", s3.url)
        environment["AWS_ENDPOINT_URL"] = s3.endpoint
    write_porto_csv(taxi_trips(600), tmp_path / "train.csv")
    (tmp_path / "page.py").write_text(program)
    command = [sys.executable, "page.py"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)]+)\)", BLOCK.sub("", page.read_text())):
        name, _, anchor = target.partition("#")
        file = page.parent / name if name else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
