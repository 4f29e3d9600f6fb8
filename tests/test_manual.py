"""The manual stays short, whole and true to the schema."""

import re

import pytest

from cdfsl_bench.records.plugins import load_plugin, resolve_plugin
from tests.manual import ROOT, page

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_page_of_keys_is_what_the_command_prints(cli):
    assert cli("keys")[1] == page("keys.md"), "Run: cdfsl-bench keys > docs/keys.md"


def test_a_newcomer_can_finish_it():
    assert sum(len(path.read_text().split()) for path in PAGES) <= 16_500


@pytest.mark.parametrize("path", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda path: path.name)
def test_every_link_leads_somewhere(path):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / name if name else path
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                name
            )


def test_the_example_head_prefers_the_class_of_an_equal_support():
    import torch

    support = torch.eye(6).reshape(1, 3, 2, 6)
    head = load_plugin(resolve_plugin("heads:MyHead", ROOT / "examples"))
    assert head(support, torch.eye(6)[None]).argmax(dim=-1).tolist() == [[0, 0, 1, 1, 2, 2]]
