"""A plug-in's key covers the user's own code that it imports, and that code is what runs."""

import hashlib
import os
import subprocess
import sys

import pytest

from cdfsl_bench import evaluate
from cdfsl_bench.records.errors import InputError, WorkError
from cdfsl_bench.records.plugins import blaming, load_plugin, resolve_plugin

VALUE = "def value(): return 1\n"
LIB = "import sys, pathlib\nsys.path.insert(0, str(pathlib.Path(__file__).parent / 'lib'))\n"
# The plug-in is idea:value. The last file holds VALUE, and is the one that gets edited.
LAYOUTS = {
    "beside it": {"idea.py": "import helper\ndef value(): return helper.value()", "helper.py": VALUE},
    "re-exported": {"idea.py": "from helper import value", "helper.py": VALUE},
    "a helper's helper": {"idea.py": "from a import value", "a.py": "from b import *", "b.py": VALUE},
    "in a function": {"idea.py": "def value():\n import helper\n return helper.value()", "helper.py": VALUE},
    "a package": {"idea.py": "from lab.deep import value", "lab/__init__.py": "", "lab/deep.py": VALUE},
    "a package's init": {
        "idea.py": "import lab.a\nvalue = lab.value",
        "lab/a.py": "",
        "lab/__init__.py": VALUE,
    },
    "bare folders": {"idea.py": "from lab.a import b\nvalue = b.value", "lab/a/b.py": VALUE},
    "relative": {
        "idea/__init__.py": "from .a.b import value",
        "idea/a/b.py": "def value():\n from .. import c\n return c.value()",
        "idea/c.py": VALUE,
    },
    "a star": {
        "idea.py": "from lab import *\nvalue = a.value",
        "lab/__init__.py": "__all__ = ['a']",
        "lab/a.py": VALUE,
    },
    "a cycle": {"idea.py": "import a\ndef value(): return a.value()", "a.py": "import idea\n" + VALUE},
    "by name": {
        "idea.py": "import importlib\ndef value(): return importlib.import_module('a').value()",
        "a.py": VALUE,
    },
    "by a computed name": {
        "idea.py": "from importlib import import_module\ndef value(n='a'): return import_module(f'lab.{n}').value()",
        "lab/a.py": VALUE,
    },
    "on a path that it adds": {"idea.py": LIB + "from helper import value", "lib/helper.py": VALUE},
}


def write(folder, files):
    """With one time for all, so that a .pyc cannot tell an edit."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        os.utime(folder / name, (1e9, 1e9))


def edited(files):
    return {name: text.replace("return 1", "return 2") for name, text in files.items()}


def in_a_new_process(folder, **environment):
    code = (
        "import sys; from cdfsl_bench.records.plugins import *\n"
        "plugin = resolve_plugin('idea:value', sys.argv[1]); print(plugin.digest, load_plugin(plugin)())"
    )
    out = subprocess.check_output(
        [sys.executable, "-c", code, folder], env=os.environ | environment, text=True
    )
    return out.split()[0], int(out.split()[1])


@pytest.mark.parametrize("files", LAYOUTS.values(), ids=LAYOUTS)
def test_an_edited_helper_gives_a_new_key_and_runs(files, tmp_path):
    write(tmp_path, files)
    before = resolve_plugin("idea:value", tmp_path)
    assert load_plugin(before)() == 1
    write(tmp_path, {"unrelated.py": "x = 1"})
    assert resolve_plugin("idea:value", tmp_path) == before
    write(tmp_path, edited(files))
    after = resolve_plugin("idea:value", tmp_path)
    assert after.key != before.key and load_plugin(after)() == 2
    assert in_a_new_process(tmp_path) == (after.digest, 2)
    with pytest.raises(InputError, match="has changed"):
        load_plugin(before)


@pytest.mark.parametrize("files", LAYOUTS.values(), ids=LAYOUTS)
def test_two_folders_keep_their_own_helpers(files, tmp_path):
    write(tmp_path / "one", files)
    write(tmp_path / "two", edited(files))
    plugins = [resolve_plugin("idea:value", tmp_path / name) for name in ("one", "two")]
    one, two = map(load_plugin, plugins)
    with blaming(plugins[0]):
        assert one() == 1
    with blaming(plugins[1]):
        assert two() == 2
    assert plugins[0].key != plugins[1].key


def test_a_package_on_the_python_path_counts_even_if_it_was_imported_before(tmp_path, monkeypatch):
    files = {"here/idea.py": "from ownlab.a import value", "there/ownlab/__init__.py": ""}
    files["there/ownlab/a.py"] = VALUE
    write(tmp_path, files)
    monkeypatch.syspath_prepend(tmp_path / "there")
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    assert __import__("ownlab.a").a.value() == 1
    before = in_a_new_process(tmp_path / "here", PYTHONPATH=str(tmp_path / "there"))
    write(tmp_path, edited(files))
    after = resolve_plugin("idea:value", tmp_path / "here")
    assert after.digest != before[0] and load_plugin(after)() == 2


def test_an_edit_after_loading_does_not_reach_a_late_import(tmp_path):
    write(tmp_path, LAYOUTS["in a function"])
    value = load_plugin(resolve_plugin("idea:value", tmp_path))
    write(tmp_path, edited(LAYOUTS["in a function"]))
    assert value() == 1


def test_plug_ins_of_one_folder_share_a_helper(tmp_path):
    files = {"a.py": "import shared\ndef f(): return shared", "shared.py": "kept = []"}
    write(tmp_path, files | {"b.py": files["a.py"]})
    first, second = (load_plugin(resolve_plugin(name, tmp_path)) for name in ("a:f", "b:f"))
    assert first() is second()


@pytest.mark.parametrize("name", ["idea", "lab.idea"])
def test_a_single_file_has_the_hash_of_that_file(name, tmp_path):
    text = "import os, torch, sklearn.svm\nfrom cdfsl_bench.heads.prototype import prototype\n" + VALUE
    write(tmp_path, {"idea.py": text, "lab/idea.py": text, "lab/__init__.py": '"""Ours."""'})
    assert resolve_plugin(f"{name}:value", tmp_path).digest == hashlib.sha256(text.encode()).hexdigest()[:32]


def test_a_helper_that_could_not_be_hashed_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    body = "".join(f" {line}\n" for line in (LIB + "import late").splitlines())
    write(tmp_path, {"idea.py": f"def value():\n{body}", "lib/late.py": VALUE})
    plugin = resolve_plugin("idea:value", tmp_path)
    with pytest.raises(WorkError, match="Import it at the top"), blaming(plugin):
        load_plugin(plugin)()


def test_a_helpers_mistake_is_reported_at_its_line(tmp_path):
    write(tmp_path, {"idea.py": "from helper import value", "helper.py": "\n1 / 0"})
    with pytest.raises(InputError, match=r"ZeroDivisionError.*helper.py, line 2"):
        resolve_plugin("idea:value", tmp_path)
    write(tmp_path, {"helper.py": VALUE})
    assert load_plugin(resolve_plugin("idea:value", tmp_path))() == 1


@pytest.mark.parametrize(
    ("option", "body"),
    [
        ("head", "def f(support, query): return helper.FACTOR * query @ support.mean(dim=2).mT"),
        ("hook", "def f(tokens, block): return tokens * helper.FACTOR"),
    ],
)
def test_evaluate_gives_the_new_codes_result(option, body, tmp_path, tiny_model, workdir, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"model": tiny_model, "image_size": 16, "episodes": 20, "quiet": True, option: "idea:f"}
    found = []
    for factor in (1, 0):
        write(tmp_path, {"idea.py": f"import helper\n{body}", "helper.py": f"FACTOR = {factor}"})
        found.append(evaluate("digits", workdir=workdir.root, **options)["accuracy"])
    assert found[0] > 21 and found[1] == pytest.approx(20)
