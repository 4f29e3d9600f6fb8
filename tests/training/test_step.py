import pytest
import torch
from scipy.stats import binomtest
from torch.nn import functional

from cdfsl_bench.encoder.augment import augment
from cdfsl_bench.records.errors import WorkError
from cdfsl_bench.records.method import Adjustment
from cdfsl_bench.training.trainer import Trainer, draw_abandonment
from tests.encoder.reference import MEAN, STD, random_pixels
from tests.stored import make_training
from tests.tiny import DEPTH, SIZE

IMAGES, LABELS = torch.tensor(random_pixels(7)).float(), torch.arange(7) % 3


@pytest.fixture
def make_trainer(weights):
    def make(precision="fp32", loss=None, **options):
        torch.manual_seed(0)
        trainer = Trainer(
            weights.build(SIZE), 3, make_training(source="digits", pool="", **options), precision
        )
        trainer.loss = loss or trainer.loss
        return trainer

    return make


def gradients(trainer):
    return {name: each.grad for name, each in trainer.encoder.net.named_parameters()}


def run_out_of_memory_above(trainer, images):
    def allocate(_, inputs):
        if len(inputs[0]) > images:
            torch.empty(1 << 60, dtype=torch.uint8)

    trainer.classifier.register_forward_pre_hook(allocate)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("abandoned", range(DEPTH))
def test_an_abandoned_blocks_queries_and_keys_get_no_gradient_but_its_values_do(
    make_trainer, precision, abandoned
):
    trainer = make_trainer(precision)
    trainer.step(IMAGES, LABELS, Adjustment(tau={abandoned: 0}))
    for index, block in enumerate(trainer.encoder.net.blocks):
        moved = [bool(part.any()) for part in block.attn.qkv.weight.grad.chunk(3)]
        assert moved == [index != abandoned, index != abandoned, True]


@pytest.mark.parametrize("abandoned", [(), (0, 2), (1,)])
def test_gradients_equal_timms_with_the_attention_scale_zeroed(make_trainer, abandoned):
    ours, plain = make_trainer(), make_trainer()
    loss = ours.step(IMAGES, LABELS, Adjustment(tau=dict.fromkeys(abandoned, 0)))
    for index, block in enumerate(plain.encoder.net.blocks):
        block.attn.fused_attn = False
        block.attn.scale *= index not in abandoned
    images = torch.tensor((IMAGES.numpy() / 255 - MEAN) / STD).float().permute(0, 3, 1, 2)
    expected = functional.cross_entropy(plain.classifier(plain.encoder.net(images)), LABELS)
    expected.backward()
    torch.testing.assert_close(loss, expected.detach())
    torch.testing.assert_close(gradients(ours), gradients(plain), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_step_of_one_millionth_moves_the_weights_by_as_much(make_trainer, weights, precision):
    trainer = make_trainer(precision, backbone_lr=1e-6)
    trainer.step(IMAGES, LABELS, Adjustment())
    for name, after in trainer.encoder.net.state_dict().items():
        # Adam's first step has the size of its rate.
        assert (after - weights.tensors[name]).abs().median() == pytest.approx(1e-6, rel=0.1), name


@pytest.mark.parametrize("probability", [0, 0.2, 0.8, 1])
def test_each_block_is_abandoned_on_its_own_with_the_asked_probability(probability):
    generator = torch.Generator().manual_seed(0)
    draws = [draw_abandonment(12, probability, generator).tau for _ in range(2000)]
    assert {tau for draw in draws for tau in draw.values()} <= {0}
    for block in range(12):
        assert binomtest(sum(block in draw for draw in draws), 2000, probability).pvalue > 1e-3
    assert binomtest(sum(0 in draw and 1 in draw for draw in draws), 2000, probability**2).pvalue > 1e-3


def test_out_of_memory_accumulates_the_same_gradient(make_trainer):
    whole, squeezed = make_trainer(), make_trainer()
    run_out_of_memory_above(squeezed, 3)
    losses = [trainer.step(IMAGES, LABELS, Adjustment(tau={1: 0})) for trainer in (whole, squeezed)]
    assert squeezed.chunks.size == 2
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(gradients(squeezed), gradients(whole))


def test_an_image_that_cannot_fit_gets_a_message(make_trainer):
    trainer = make_trainer()
    run_out_of_memory_above(trainer, 0)
    with pytest.raises(WorkError, match="Lower the image size"):
        trainer.step(IMAGES, LABELS, Adjustment())


@pytest.mark.parametrize("value", [None, 0.5, torch.ones(()), torch.ones(2, requires_grad=True)])
def test_a_loss_must_be_one_number_with_a_gradient(make_trainer, value):
    with pytest.raises(WorkError, match="one number"):
        make_trainer(loss=lambda *_: value).step(IMAGES, LABELS, Adjustment())


@pytest.mark.parametrize(("flips", "share"), [(False, 0), (True, 0.5)])
def test_augmentation_mirrors_only_where_a_mirror_image_keeps_its_label(flips, share):
    ramps = torch.linspace(60, 160, 20).byte().view(1, 1, 20, 1).expand(400, 20, 20, 3)
    images = augment(ramps, SIZE, torch.Generator().manual_seed(0), flips=flips)
    assert images.shape == (400, SIZE, SIZE, 3)
    assert len(images.mean(dim=(1, 2, 3)).unique()) > 390
    assert (images[:, 0, 0, 0] > images[:, 0, -1, 0]).float().mean() == pytest.approx(share, abs=share / 5)
