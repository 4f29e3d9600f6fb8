import json
import re

import numpy as np
import pytest
from PIL import Image
from sqlalchemy import select

from cdfsl_bench.store.database import Database
from cdfsl_bench.store.tables import ArtifactRow
from tests.analysis.conftest import save_classes, small_weights

TABLES = {"similarity", "ablation", "tau", "claims"} | {
    f"{kind}-{measure}" for kind in ("attention", "activation") for measure in ("cls", "spread")
}


@pytest.fixture
def tiny(tiny_model):
    return "--model", tiny_model, "--image-size", 16, "--precision", "fp32"


@pytest.fixture
def photo(tmp_path, pixels):
    (tmp_path / "photos").mkdir()
    Image.fromarray(pixels[0]).resize((90, 40)).save(tmp_path / "photos" / "wide.png")
    return tmp_path / "photos" / "wide.png"


def test_model_describes_vit_large_without_its_weights(cli):
    status, out, _ = cli("model", "vit_large_patch16_224")
    assert status == 0
    assert re.search(r"patch embedding +\(196, 1024\).*\nCLS, positions +\(197, 1024\)", out)
    assert re.search(rf"query-key +{24 * 2 * (1024 * 1024 + 1024):,}", out)


def test_model_download_reads_the_weights(cli, tiny_model, tiny_method):
    assert tiny_method.backbone.digest in cli("model", tiny_model, "--download")[1]


def test_a_cnn_has_stages_but_no_attention_to_explain(cli, photo, tmp_path, tiny_cnn):
    status, out, _ = cli("model", "resnet18", "--image-size", 64)
    assert status == 0 and re.search(r"block 4 +\(512, 2, 2\)", out) and "11,176,512" in out
    status, _, err = cli(
        "explain", photo, "--out", tmp_path / "out", "--checkpoint", tiny_cnn, "--image-size", 32
    )
    assert status == 2 and "explain needs control of attention" in err


def test_explain_saves_before_and_after_for_a_model_with_registers(cli, photo, tmp_path):
    small_weights(reg_tokens=4).save(tmp_path / "registers.safetensors")
    method = "--checkpoint", tmp_path / "registers.safetensors", "--image-size", 16, "--tau", "all=0"
    status, out, _ = cli("explain", photo, "--out", tmp_path / "out", "--arrays", "--fusion", "max", *method)
    assert (status, len(out.splitlines())) == (0, 5)
    with np.load(tmp_path / "out" / "wide.png.npz") as arrays:
        assert arrays["attention"].shape == (2, 2, 21, 21)
        assert arrays["rollout"] == pytest.approx(np.full((1, 3, 4, 4), 1 / 16), rel=1e-3)
        assert arrays["before_rollout"].std() > 0.01


def test_explain_keeps_namesakes_apart_and_skips_its_own_pictures(cli, photo, tiny):
    (photo.parent / "$x_$").mkdir()
    (photo.parent / "$x_$" / photo.name).write_bytes(photo.read_bytes())
    arguments = "explain", photo.parent, "--out", photo.parent / "out", "--fusion", "min", *tiny
    first, second = cli(*arguments), cli(*arguments)
    assert first == second
    assert len(set(first[1].splitlines())) == len(list((photo.parent / "out").rglob("*.png"))) == 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--block", 3), "has 3 blocks. Use 0 to 2."),
        (("--block", -1), "has 3 blocks. Use 0 to 2."),
        (("--attention-head", 4), "has 4 heads in a block. Use 0 to 3."),
        (("--channel", 8), "has 8 channels in a head. Use 0 to 7."),
        (("--discard-ratio", 90), "less than or equal to 1"),
        (("--fusion", "median"), "'mean', 'min' or 'max'"),
        ((__file__,), "test_commands.py: not a JPEG"),
    ],
)
def test_explain_refuses_before_it_writes(cli, photo, tmp_path, tiny, arguments, message):
    status, _, err = cli("explain", photo, *arguments, "--out", tmp_path / "out", *tiny)
    assert status == 2
    assert message in err
    assert not (tmp_path / "out").exists()


def test_analyze_prints_writes_and_stores_the_same_values(cli, tmp_path, workdir, tiny):
    source = save_classes(tmp_path / "a" / "_$x_$")
    targets = save_classes(tmp_path / "b" / "_$x_$"), save_classes(tmp_path / "c" / "_$x_$", seed=1)
    options = "--out", tmp_path / "out", "--ways", 2, "--shots", 1, "--curve-tau", 0
    status, out, _ = cli("analyze", source, *targets, *options, *tiny)
    assert status == 0
    tables = json.loads((tmp_path / "out" / "analysis.json").read_text())["tables"]
    _, copy, other = tables["similarity"]["table"]["rows"]
    assert (copy[0], copy[-1], other[0]) == ("_$x_$", 1, "_$x_$ (2)")
    assert other[-1] < 1
    assert f"{other[-1]:.3f}" in out
    with Database(workdir.root).read() as session:
        stored = {row.name.split("/")[1]: row for row in session.scalars(select(ArtifactRow))}
        assert set(stored) == set(tables) == TABLES
        for name, row in stored.items():
            assert row.content["table"] == tables[name]["table"]
            if name == "claims":
                continue
            assert row.png == (tmp_path / "out" / f"{name}.png").read_bytes()
            assert (tmp_path / "out" / f"{name}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "has 3 classes; 5 ways need 5"),
        (("--ways", 2, "--shots", 8), "has 8 images"),
        (("--ways", 2, "--images-per-class", 5), "--images-per-class of at least 6"),
        (("--curve-tau", -1), "curve_tau"),
    ],
)
def test_analyze_refuses_what_no_episode_fits(cli, tmp_path, tiny, arguments, message):
    data = save_classes(tmp_path / "data")
    status, _, err = cli("analyze", data, data, "--out", tmp_path / "out", *arguments, *tiny)
    assert status == 2
    assert message in err
