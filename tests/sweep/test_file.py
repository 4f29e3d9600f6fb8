import pytest

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.shipped import shipped_sweeps
from cdfsl_bench.sweep.planning.file import MAX_BYTES, read_sweep

CLEAN = """\
name: café
source: {data: glyphs, backbone_lr: 1e-6}
targets:
  - images/잎
method:
  tau: {11: 0}
search:
  space:
    abandonment: [0, 0.8]
"""


@pytest.fixture
def read(tmp_path):
    def read(content, *settings, targets=()):
        (tmp_path / "sweep.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_sweep(tmp_path / "sweep.yaml", targets, settings).spec

    return read


def test_values_and_paths_are_read_as_meant(read, tmp_path):
    spec = read(CLEAN)
    assert (spec.name, spec.source.backbone_lr, spec.method.tau) == ("café", 0.000001, {"11": 0})
    assert (spec.source.data.data, spec.targets[0].data) == ("glyphs", str(tmp_path / "images" / "잎"))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  \n\n"),
        "---\n" + CLEAN + "...\n",
        CLEAN.replace("1e-6", "1E-06"),
        CLEAN.replace("1e-6", '"1e-6"'),
        CLEAN.replace("{11:", '{"11":'),
        CLEAN.replace("images/", "images\\"),
        CLEAN.replace("\n  - images/잎", " ./images/잎/"),
        CLEAN + "methods:\nresources:\n",
    ],
)
def test_other_ways_to_save_and_type_it_mean_the_same(read, content):
    assert read(content) == read(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "name: again\n", 'line 10: found duplicate key "name"'),
        (CLEAN.replace("{11: 0}", "{11: 0, '11': 1}"), "block 11 twice"),
        (CLEAN.replace("{11: 0}", "{11: 0, '011': 1}"), "block 11 twice"),
        (CLEAN.replace("{11: 0}", "{11: true}"), "method.tau.11: needs a number"),
        (CLEAN.replace("search:", "serch:"), 'unknown key "serch". Did you mean "search"?'),
        (CLEAN.replace("0.8]", "8]"), "less than or equal to 1, not 8"),
        (CLEAN.replace("1e-6", ".nan"), "finite"),
        (CLEAN.replace("  tau", "\ttau"), "line 6: YAML allows no tab"),
        (CLEAN.replace("[0, 0.8]", "{low: 0, high: 1, log: true}"), "a low above 0"),
        (CLEAN.replace("잎", "é").encode("cp1252"), "Save it as UTF-8"),
        (CLEAN.replace("name: ", "name:\xa0"), "no-break spaces"),
        (CLEAN + "methods: {tuned: {}}", "built-in row"),
        (CLEAN + "x: !!python/object/apply:os.getcwd []", "line 10"),
        ("", "must hold keys and values"),
        ("name: x", "names no target"),
        ("a: &a [*a]", "refers to itself"),
        ("#" * (MAX_BYTES + 1), "limit for a sweep file"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
            "expands to over",
        ),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_is_named(read, content, message):
    with pytest.raises(InputError) as refusal:
        read(content)
    assert message in str(refusal.value)


def test_typed_values_replace_the_files_and_typed_paths_start_here(read, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    spec = read(CLEAN, "search.trials=7", "method.tau.11=0.5", "source.data=mine.zip", targets=["a"])
    assert (spec.search.trials, spec.method.tau) == (7, {"11": 0.5})
    assert [spec.source.data.data, spec.targets[0].data] == [
        str(tmp_path / "here" / each) for each in ("mine.zip", "a")
    ]
    assert read(CLEAN, "search=null", "source=null").search is None


@pytest.mark.parametrize(
    "setting", ["search.trials", "=3", "targets.0=x", "search.trails=3", "name=[", "search.trials=0"]
)
def test_a_bad_setting_is_refused(read, setting):
    with pytest.raises(InputError):
        read(CLEAN, setting)


def test_the_shipped_sweeps_are_read_by_name_and_copied_by_init(cli, tmp_path):
    names = ["ablation", "claims", "clip-tau", "clip", "frozen", "paper", "rollout", "tau", "whole-sets"]
    assert [read_sweep(name, ["digits"]).spec.name for name in shipped_sweeps()] == names
    (tmp_path / "tau.yaml").write_text("mine")
    assert cli("init", tmp_path)[0] == 0
    assert sorted(path.stem for path in tmp_path.glob("*.yaml")) == sorted(names)
    assert (tmp_path / "tau.yaml").read_text() == "mine"
