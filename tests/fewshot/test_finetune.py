from dataclasses import replace

import numpy as np
import pytest
import torch

from cdfsl_bench.data import load_pixels, open_data
from cdfsl_bench.encoder.adapters import LowRank, TunedNorm
from cdfsl_bench.fewshot import finetune
from cdfsl_bench.fewshot.episodes import draw_episodes, make_protocol
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.fewshot.finetune import Tuner
from cdfsl_bench.fewshot.scoring import correct_queries
from cdfsl_bench.heads.prototype import prototype
from cdfsl_bench.records.data import Data, Preprocessing
from cdfsl_bench.records.errors import InputError, WorkError
from cdfsl_bench.records.method import Adjustment, Finetune
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.weights.library import build_encoder
from tests.encoder.test_architectures import normalised
from tests.fewshot.synthetic import save_tinted

CPU = torch.device("cpu")
SCOPES = ["all", "last", "tau", "lora", "norms"]
ADJUSTED = Adjustment(tau={0: 0.3, 1: 0}, mask_cls_from=2)


def finetune_episodes(method, pool, protocol, first, last, workdir, device):
    """Whether each query was right."""
    guesses = Tuner(method, workdir, device).run(pool, protocol, first, last)
    return guesses == draw_episodes(pool.labels, protocol).answers[first:last]


@pytest.fixture
def pool(tmp_path, workdir):
    return open_data(
        Data(data=str(save_tinted(tmp_path / "set", dict.fromkeys("abc", 40), tint=15))), workdir
    )


@pytest.fixture
def protocol(pool):
    return make_protocol(pool, Sampling(ways=3, shots=3, queries=10, episodes=30), 16)


@pytest.fixture
def make_tuner(tiny_method, workdir):
    def make(precision="fp32", **options):
        method = tiny_method.replace(
            finetune=Finetune(**{"steps": 3} | options), adjustment=ADJUSTED, precision=precision
        )
        return Tuner(method, workdir, CPU)

    return make


@pytest.fixture
def episode(pool, workdir):
    pixels = torch.tensor(load_pixels(pool, Preprocessing(size=16), workdir.cache)).unflatten(0, (3, 40))
    return pixels[None, :, :3], pixels[None, :, 3:8].flatten(1, 2)


@pytest.mark.parametrize("features", ["last", {"cls": [0, 1], "mean": [1]}])
@pytest.mark.parametrize("scope", SCOPES)
def test_without_learning_it_is_the_adjusted_prototype_head(
    scope, features, tiny_method, pool, protocol, workdir
):
    plain = tiny_method.replace(adjustment=ADJUSTED, features=features)
    features = Evaluator(workdir, CPU).features(plain, pool, protocol.preprocessing)
    expected = correct_queries(features, draw_episodes(pool.labels, protocol)[2:8], prototype)
    still = plain.replace(finetune=Finetune(scope=scope, steps=1, lr=0, head_lr=0))
    np.testing.assert_array_equal(finetune_episodes(still, pool, protocol, 2, 8, workdir, CPU), expected)


@pytest.mark.parametrize("scope", SCOPES)
def test_chunks_of_episodes_change_nothing(scope, tiny_method, pool, protocol, workdir):
    method = tiny_method.replace(finetune=Finetune(scope=scope, steps=3, lr=0.02))
    whole, start, end = (
        finetune_episodes(method, pool, protocol, *part, workdir, CPU) for part in [(0, 4), (0, 1), (1, 4)]
    )
    assert whole.shape == (4, 30) and whole.dtype == bool
    np.testing.assert_array_equal(np.concatenate([start, end]), whole)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    ("options", "changed"),
    [
        ({"scope": "all"}, "cls_token pos_embed patch_embed.proj blocks.0 blocks.1 blocks.2 norm"),
        ({"scope": "last", "blocks": 2}, "blocks.1 blocks.2 norm"),
        ({"scope": "tau"}, ""),
    ],
)
def test_a_scope_trains_its_own_weights_in_fp32(options, changed, precision, make_tuner, episode):
    tuner = make_tuner(precision, lr=1e-6, **options)
    before = {name: tensor.clone() for name, tensor in tuner.encoder.net.state_dict().items()}
    tuner.tuned(episode[0], [0], flips=True)(episode[1])
    after = tuner.encoder.net.state_dict()
    moved = {".".join(name.split(".")[:2]) for name in before if not torch.equal(before[name], after[name])}
    assert {name.removesuffix(".weight").removesuffix(".bias") for name in moved} == set(changed.split())
    assert {tensor.dtype for tensor in after.values()} == {torch.float32}


def test_tau_starts_from_the_adjustment_and_learns_a_value_for_each_head(make_tuner, episode):
    tuner = make_tuner(scope="tau")
    tuner.tuned(episode[0], [0], flips=True)(episode[1])
    taus = tuner.scope.head_taus.detach()
    torch.testing.assert_close(taus, torch.tensor([[0.3], [0], [1]]).expand(3, 4), atol=0.04, rtol=0)
    assert len(taus[0].unique()) == 4 and taus.min() >= 0


@pytest.mark.parametrize(("scope", "rate"), [("all", 1e-3), ("lora", 1e-2), ("norms", 1e-2)])
def test_learning_lowers_the_loss_on_the_supports(scope, rate, make_tuner, episode):
    support, labels = episode[0], torch.arange(3).repeat_interleave(3)
    still, trained = (
        make_tuner(scope=scope, steps=steps, lr=lr, head_lr=0).tuned(support, [0], flips=True)(
            support.flatten(1, 2)
        )[0]
        for steps, lr in [(1, 0), (40, rate)]
    )
    loss = torch.nn.functional.cross_entropy
    assert loss(trained, labels) < 0.7 * loss(still, labels)


def test_shuffled_labels_give_chance(tiny_method, pool, protocol, workdir):
    method = tiny_method.replace(finetune=Finetune(steps=3, lr=1e-4))
    shuffled = replace(pool, labels=np.random.default_rng(0).permutation(pool.labels))
    assert finetune_episodes(method, pool, protocol, 0, 10, workdir, CPU).mean() > 0.5
    chance = finetune_episodes(method, shuffled, protocol, 0, 30, workdir, CPU).mean()
    assert chance == pytest.approx(1 / 3, abs=0.06)


def test_a_set_without_flips_is_never_mirrored(tiny_method, pool, protocol, workdir, monkeypatch):
    asked, augment = [], finetune.augment

    def watched(*arguments, flips, **options):
        asked.append(flips)
        return augment(*arguments, flips=flips, **options)

    monkeypatch.setattr(finetune, "augment", watched)
    method = tiny_method.replace(finetune=Finetune(steps=1))
    for flips in (False, True):
        finetune_episodes(method, replace(pool, flips=flips), protocol, 0, 1, workdir, CPU)
    assert asked == [False, True]


def test_a_nan_loss_is_no_score(make_tuner, episode):
    tuner = make_tuner(scope="last")
    tuner.encoder.net.blocks[0].mlp.fc1.bias[0] = torch.nan
    with pytest.raises(WorkError, match="NaN"):
        tuner.tuned(episode[0], [0], flips=True)(episode[1])


@pytest.mark.parametrize("scope", ["tau", "lora"])
def test_running_out_of_memory_accumulates_the_same_gradients(scope, make_tuner, episode):
    def short_of_memory(limit):
        def check(_, arguments):
            if len(arguments[0]) > limit and torch.is_grad_enabled():
                raise torch.OutOfMemoryError

        tuner = make_tuner(scope=scope)
        tuner.encoder.net.patch_embed.register_forward_pre_hook(check)
        return tuner.tuned(episode[0], [0], flips=True)(episode[1])

    torch.testing.assert_close(short_of_memory(2), short_of_memory(100), atol=1e-3, rtol=0)
    with pytest.raises(WorkError, match="does not fit in memory"):
        short_of_memory(0)


def with_episodes_own_weights(tuner, episode, workdir):
    """A plain timm model into which one episode's trained numbers are merged."""
    net = build_encoder(tuner.method, workdir).net.requires_grad_(False)
    for name, adapter in tuner.encoder.net.named_modules():
        if isinstance(adapter, LowRank):
            downs = adapter.down[episode].detach().chunk(3, dim=1)
            updates = [(down @ up).T for down, up in zip(downs, adapter.up[episode].detach(), strict=True)]
            net.get_submodule(name).weight += torch.cat(updates) / adapter.rank**0.5
        elif isinstance(adapter, TunedNorm):
            net.get_submodule(name).weight.copy_(adapter.scale[episode, 0].detach())
            net.get_submodule(name).bias.copy_(adapter.shift[episode, 0].detach())
    return net


@pytest.fixture
def two_episodes(episode):
    return [torch.cat([part, 255 - part]) for part in episode]


@pytest.mark.parametrize("options", [{"scope": "lora"}, {"scope": "lora", "rank": 5}, {"scope": "norms"}])
def test_adapters_equal_timm_with_merged_weights(options, tiny_method, workdir, two_episodes):
    tuner = Tuner(tiny_method.replace(finetune=Finetune(steps=5, lr=0.02, **options)), workdir, CPU)
    tuner.tuned(two_episodes[0], [0, 1], flips=True)(two_episodes[1])
    query = two_episodes[1]
    ours = tuner.scope.features(query.flatten(0, 1)).detach().unflatten(0, (2, -1))
    for index in range(2):
        expected = with_episodes_own_weights(tuner, index, workdir)(normalised(query[index].numpy()))
        torch.testing.assert_close(ours[index], expected, atol=2e-4, rtol=0)
        assert not torch.allclose(ours[index], build_encoder(tiny_method, workdir)(query[index]), atol=0.05)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(("scope", "numbers"), [("lora", 3 * 3 * 2 * 2 * 32), ("norms", 7 * 2 * 32)])
def test_adapters_train_their_own_numbers_in_fp32_and_no_weight(
    scope, numbers, precision, make_tuner, episode
):
    tuner = make_tuner(precision, scope=scope, lr=1e-5)
    before = {name: tensor.clone() for name, tensor in tuner.encoder.net.state_dict().items()}
    fresh = [each.detach().clone() for each in tuner.scope.restart([0])]
    tuner.tuned(episode[0], [0], flips=True)(episode[1])
    after = tuner.encoder.net.state_dict()
    assert all(torch.equal(tensor, after[name]) for name, tensor in before.items())
    trained = [tensor for name, tensor in after.items() if name not in before]
    assert sum(map(torch.numel, trained)) == numbers and {each.dtype for each in trained} == {torch.float32}
    assert not any(map(torch.equal, fresh, trained))


@pytest.mark.parametrize("scope", ["lora", "norms"])
def test_episodes_that_pass_together_learn_what_each_learns_alone(scope, make_tuner, two_episodes):
    tuner, (support, query) = make_tuner(scope=scope, lr=0.01), two_episodes
    together = tuner.tuned(support, [4, 5], flips=True)(query)
    alone = [tuner.tuned(support[[index]], [4 + index], flips=True)(query[[index]]) for index in range(2)]
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-2, rtol=0)


def test_rank_needs_lora():
    with pytest.raises(InputError, match="Add scope: lora"):
        Finetune.checked({"scope": "norms", "rank": 4})
