import re
import shutil

import pytest
import safetensors.torch
import timm
import torch

from cdfsl_bench import InputError, evaluate
from cdfsl_bench.data import load_pixels, open_data
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.methods import Builder
from cdfsl_bench.records.data import Data
from cdfsl_bench.weights import open_clip_format, text
from cdfsl_bench.weights.hub import OPEN_CLIP_CONFIG, model_file
from cdfsl_bench.weights.library import initial_weights
from tests.names.conftest import ANIMALS
from tests.towers import SIGLIP, open_clip_logits, save_towers

TEMPLATES = ["a photo of a {}", "a sketch of a red {}"]


def logits_beside_open_clips(model, name, size, animals, workdir):
    method = Builder(workdir, animals).build({"model": model, "image_size": size, "head": "zero-shot"})
    images = open_data(Data(data=str(animals), template=TEMPLATES), workdir)
    pool = images.subset(images.labels > 0)
    pool = pool.subset(torch.arange(0, len(pool), 12).numpy())
    evaluator = Evaluator(workdir, torch.device("cpu"))
    ours = evaluator.named(method, pool, evaluator.features(method, pool)).logits
    pixels = load_pixels(pool, method.backbone.preprocessing, workdir.cache)
    return ours, open_clip_logits(
        name, pixels, [[each.format(label) for each in TEMPLATES] for label in ANIMALS[1:]]
    )


def test_zero_shot_logits_are_open_clips(tiny_clip, animals, workdir):
    ours, theirs = logits_beside_open_clips(tiny_clip, f"local-dir:{tiny_clip}", 16, animals, workdir)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    assert theirs.std() > 0.1


def test_zero_shot_logits_are_open_clips_without_a_cls_token_and_with_a_bias(animals, workdir, tmp_path):
    model = save_towers(tmp_path / "siglip", SIGLIP)
    torch.testing.assert_close(
        *logits_beside_open_clips(model, f"local-dir:{model}", 160, animals, workdir), atol=1e-4, rtol=0
    )


@pytest.mark.long
@pytest.mark.parametrize(
    ("model", "repository"),
    [
        ("vit_base_patch16_clip_224.openai", "vit_base_patch16_clip_224.openai"),
        ("vit_base_patch16_siglip_224.webli", "ViT-B-16-SigLIP"),
        ("timm/ViT-B-16-SigLIP", "ViT-B-16-SigLIP"),
    ],
)
def test_zero_shot_logits_of_real_models_are_open_clips(model, repository, animals, workdir):
    folder = model_file(f"timm/{repository}", OPEN_CLIP_CONFIG).parent
    both = logits_beside_open_clips(model, f"local-dir:{folder}", 224, animals, workdir)
    torch.testing.assert_close(*both, atol=2e-3, rtol=0)


def test_timms_siglip_names_lead_to_open_clips_own_repositories():
    from open_clip import pretrained

    known = {
        pretrained.get_pretrained_cfg(*each).get("hf_hub", "").rstrip("/")
        for each in pretrained.list_pretrained()
    }
    sources = {name: open_clip_format.source_of(name) for name in timm.list_pretrained("vit_*_siglip_*")}
    assert len(set(sources.values()) & known) > 20 and set(sources.values()) - known == {None}
    assert open_clip_format.source_of("vit_base_patch16_clip_224.openai_ft_in1k") is None


@pytest.fixture
def run(tiny_clip, animals, workdir):
    usual = {"model": tiny_clip, "image_size": 16, "precision": "fp32", "head": "zero-shot", "queries": 5}
    return lambda **options: evaluate(
        animals, **usual | options, episodes=30, workdir=workdir.root, quiet=True
    )


def test_the_text_side_runs_once_for_each_set_of_names(run, monkeypatch):
    calls, embed = [], text.embed_names
    monkeypatch.setattr(text, "embed_names", lambda *given: calls.append(given) or embed(*given))
    plain = run()
    assert run(tau={2: 0})["accuracy"] != plain["accuracy"]
    run(head={"use": "lda", "text_weight": 2}, pool="report")
    assert len(calls) == 1
    other = run(template="a sketch of a {}")
    assert len(calls) == 2 and other["episodes_key"] == plain["episodes_key"] and other["row"] != plain["row"]


def test_a_name_that_is_too_long_is_refused_not_cut(run):
    run(names={"cat": "red " * 8 + "cat"})
    with pytest.raises(InputError, match="has 17 tokens, and the text tower reads 16"):
        run(names={"cat": "red " * 9 + "cat"})


def test_names_need_a_text_tower_that_belongs_to_the_weights(run, tiny_model, tiny_clip, workdir, tmp_path):
    with pytest.raises(InputError, match='the head "zero-shot" needs a text tower'):
        run(model=tiny_model)
    foreign = shutil.copy(f"{tiny_clip}/open_clip_model.safetensors", tmp_path / "tuned.safetensors")
    with pytest.raises(InputError, match=re.escape(f'we have none for "{foreign}"')):
        run(checkpoint=foreign)
    backbone = Builder(workdir, tmp_path).build({"model": tiny_clip, "image_size": 16}).backbone
    initial_weights(backbone, workdir).save(tmp_path / "ours.safetensors")
    assert run(checkpoint=tmp_path / "ours.safetensors")["accuracy"] == run()["accuracy"]


def test_another_text_tower_is_another_method_only_where_names_are_used(tiny_clip, workdir, tmp_path):
    file = shutil.copytree(tiny_clip, tmp_path / "other") / "open_clip_model.safetensors"
    tensors = safetensors.torch.load(file.read_bytes())
    safetensors.torch.save_file(tensors | {"text_projection": -tensors["text_projection"]}, file)
    build = Builder(workdir, tmp_path).build
    for head, count in (("lda", 1), ("zero-shot", 2)):
        keys = {
            build({"model": str(each), "image_size": 16, "head": head}).key
            for each in (tiny_clip, file.parent)
        }
        assert len(keys) == count
