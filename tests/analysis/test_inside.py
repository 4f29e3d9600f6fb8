"""The trace, the ablation and one photo's view, against timm's own modules."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from cdfsl_bench.analysis.ablation import ablated_features
from cdfsl_bench.analysis.explain import Focus, look
from cdfsl_bench.analysis.stages import list_stages
from cdfsl_bench.analysis.trace import trace
from cdfsl_bench.encoder.extractor import Extractor
from cdfsl_bench.records.method import Adjustment
from cdfsl_bench.weights.checkpoint import Architecture, Weights
from tests.analysis.conftest import small_weights

MODELS = {
    "plain": (1, {}),
    "registers": (5, {"reg_tokens": 4, "init_values": 0.5}),
    "distilled": (2, {"name": "deit_tiny_distilled_patch16_224"}),
}


def run_timm(vit, pixels, hooks):
    """timm's own forward pass. `hooks` names modules, and each hook may replace that module's output."""
    for block in vit.net.blocks:
        block.attn.fused_attn = False
    for name, hook in hooks.items():
        vit.net.get_submodule(name).register_forward_hook(lambda _m, _i, output, hook=hook: hook(output))
    with torch.no_grad():
        return vit.net.forward_features(torch.tensor(pixels).permute(0, 3, 1, 2) / 127.5 - 1)[:, 0]


def test_deit_tiny_gives_twelve_maps_of_three_heads():
    vit = Weights.random(Architecture.from_timm("deit_tiny_patch16_224.fb_in1k")).build(224)
    maps = [step.maps[0] for step in trace(vit, np.zeros((1, 224, 224, 3), np.uint8), Adjustment())]
    assert [each.shape for each in maps] == [(3, 197, 197)] * 12


@pytest.mark.parametrize("kind", MODELS)
def test_a_view_holds_what_timm_computes(kind, pixels):
    prefix, arguments = MODELS[kind]
    weights, seen = small_weights(**arguments), {}
    names = [f"blocks.{block}.{part}" for block in (0, 1) for part in ("attn.attn_drop", "ls2", "attn.qkv")]
    run_timm(
        weights.build(16), pixels[:1], {name: lambda out, n=name: seen.update({n: out[0]}) for name in names}
    )
    vit = Extractor(weights.build(16), torch.device("cpu"), torch.float32).vit
    view = look(vit, Image.fromarray(pixels[0]), Adjustment(), Focus(block=1), all_maps=True)

    torch.testing.assert_close(view.attention[0], seen["blocks.0.attn.attn_drop"])
    torch.testing.assert_close(view.cls_attention, seen["blocks.1.attn.attn_drop"][:, 0])
    torch.testing.assert_close(view.activation[1], seen["blocks.1.ls2"].mean(dim=-1))
    torch.testing.assert_close(view.query[1, :, 3], seen["blocks.1.attn.qkv"][:, 8 + 3])
    torch.testing.assert_close(view.key[1, :, 3], seen["blocks.1.attn.qkv"][:, 16 + 8 + 3])
    low, high = (
        functional.normalize(seen[f"blocks.{block}.attn.attn_drop"].amin(dim=0) + torch.eye(prefix + 16), p=1)
        for block in (0, 1)
    )
    row = (high @ low)[0, prefix:]
    torch.testing.assert_close(view.rollout[1, 0], (row / row.sum()).view(4, 4))


@pytest.mark.parametrize("mask_mode", [None, "renormalize", "zero"])
@pytest.mark.parametrize(("variant", "tau"), [("average", 0), ("default", 1)])
def test_average_is_zero_temperature_and_default_is_one(variant, tau, mask_mode, pixels):
    vit = small_weights().build(16)
    masking = {"mask_cls_from": 1, "mask_mode": mask_mode} if mask_mode else {}
    *_, last = trace(vit, pixels, Adjustment())
    expected = vit(torch.tensor(pixels), Adjustment(tau={1: tau}, **masking))
    torch.testing.assert_close(ablated_features(vit, last.tokens, mask_mode)[variant], expected)


@pytest.mark.parametrize(
    ("variant", "hooks"),
    [
        ("input tokens", {"attn": torch.zeros_like}),
        ("identity", {"attn.attn_drop": lambda maps: torch.eye(17).expand_as(maps)}),
        (
            "cosine",
            {
                "attn.q_norm": lambda query: functional.normalize(query, dim=-1) * 8**0.5,
                "attn.k_norm": lambda key: functional.normalize(key, dim=-1),
            },
        ),
    ],
)
def test_ablations_equal_timm_with_that_part_replaced(variant, hooks, pixels):
    vit = small_weights().build(16)
    *_, last = trace(vit, pixels, Adjustment())
    features = ablated_features(vit, last.tokens, None)[variant]
    expected = run_timm(vit, pixels, {f"blocks.1.{name}": hook for name, hook in hooks.items()})
    torch.testing.assert_close(features, expected)


@pytest.mark.parametrize(
    "name", ["vit_large_patch16_224", "vit_small_patch14_reg4_dinov2", "deit_tiny_distilled_patch16_224"]
)
def test_stages_add_up_to_pytorchs_counts(name):
    architecture = Architecture.from_timm(name)
    stages, net = list_stages(architecture, 224), architecture.create(224, device="meta")
    with FlopCounterMode(display=False) as counter:
        net.forward_features(torch.empty(1, 3, 224, 224, device="meta"))
    assert sum(stage.flops * stage.repeats for stage in stages) == counter.get_total_flops()
    assert sum(stage.parameters * stage.repeats for stage in stages) == sum(
        map(torch.numel, net.parameters())
    )
