"""Reading a page as its reader would."""

import html
import re


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def part(response, tag, id):
    """The text of an element that holds no other of its tag."""
    assert response.status_code == 200, response.text
    found = re.search(rf'<{tag} [^>]*id="{id}"[^>]*>(.*?)</{tag}>', response.text, re.DOTALL)
    return text_of(found[1]) if found else None


def row_names(response):
    assert response.status_code == 200, response.text
    return [html.unescape(name) for name in re.findall(r'<span class="name">(.*?)</span>', response.text)]


def choose(page, action):
    """In a browser, do something that opens a page, and wait for that page's script."""
    with page.expect_navigation():
        action()
