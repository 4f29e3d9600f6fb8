"""One schema: every option is a key, a flag and a keyword, and a method survives the way to options and back."""

import json
from dataclasses import replace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from cdfsl_bench.methods import Builder
from cdfsl_bench.records.describing import option_value, options_of
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.options import BACKBONE_OPTIONS, OPTIONS, TRAINING_OPTIONS, Options
from cdfsl_bench.records.space import Space
from cdfsl_bench.records.spec import MethodSpec
from tests.tiny import DEPTH, HEADS

PLUGINS = "def anything(*given, **keywords): ..."
shares, blocks, taus = st.floats(0, 1), st.integers(0, DEPTH - 1), st.floats(0, 100)
keywords = st.dictionaries(
    st.sampled_from("ab"), st.booleans() | shares | st.text(max_size=2) | st.lists(blocks, max_size=2)
)
plugins = keywords.map(lambda each: {"use": "anything:anything"} | each)
VALUES = {
    "attention_heads": st.sampled_from([2, HEADS]),
    "normalization": st.sampled_from(["imagenet", "clip", {"mean": 0.4, "std": [0.1, 0.2, 0.3]}]),
    "pooling": st.sampled_from(["cls", "mean"]),
    "image_size": st.sampled_from([16, 24]),
    "precision": st.sampled_from(["fp32", "bf16", "int8"]),
    "hook": plugins,
    "tau": st.dictionaries(blocks | st.just("all"), taus | st.lists(taus, min_size=HEADS, max_size=HEADS)),
    "mask_cls_from": blocks,
    "mask_mode": st.sampled_from(["renormalize", "zero"]),
    "readout_weight": shares,
    "discard_ratio": shares,
    "fusion": st.sampled_from(["mean", "min", "max"]),
    "features": st.sampled_from(["multi-block", "multi-block+mean"])
    | st.fixed_dictionaries({"cls": st.lists(blocks, min_size=1), "mean": st.lists(blocks)}),
    "head": st.sampled_from(["lda", "tim"]) | plugins,
    "finetune": st.fixed_dictionaries(
        {}, optional={"scope": st.just("tau"), "steps": st.integers(1, 60), "lr": shares}
    ),
    "abandonment": shares,
    "draw": st.just("epoch"),
    "epochs": st.integers(1, 60),
    "batch_size": st.integers(1, 200),
    "backbone_lr": shares,
    "head_lr": shares,
    "weight_decay": shares,
    "training_loss": plugins,
}
CONTEXT = {
    "images_per_class": st.sampled_from([2, 3]),
    "training_seed": st.integers(0, 3),
    "metric": st.fixed_dictionaries(
        {
            "data": st.just("digits"),
            "selection": st.just("held-out-images"),
            "seed": st.integers(0, 1),
            "images_per_class": st.just(9),
        }
    ),
}


@pytest.fixture(scope="module")
def builder(shared_workdir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("options")
    (folder / "anything.py").write_text(PLUGINS)
    return Builder(shared_workdir, folder)


@st.composite
def written(draw, weights):
    options = draw(st.sampled_from(weights)) | draw(st.fixed_dictionaries({}, optional=VALUES))
    if options.keys() & {"head", "features", "readout_weight"}:
        options.pop("finetune", None)
    if "tau" in options:
        options.pop("attention_heads", None)
    if "readout_weight" in options:
        options.pop("pooling", None)
    context = draw(st.fixed_dictionaries({}, optional=CONTEXT))
    return (
        Options.checked({"image_size": 16} | options).given()
        | context
        | ({"source": "glyphs"} if options.keys() & TRAINING_OPTIONS else {})
    )


def all_options(method):
    options = {name: option_value(method, name) for name in BACKBONE_OPTIONS} | options_of(method)
    if training := method.training:
        options |= {"source": training.source.written(), "images_per_class": training.images_per_class}
        options["training_seed"] = training.seed
    return options


@pytest.mark.parametrize(("name", "default"), [("epochs", 7), ("head", "lda"), ("readout_weight", 0.5)])
def test_a_new_default_makes_new_keys_and_leaves_stored_methods_alone(
    builder, tiny_model, monkeypatch, name, default
):
    options, old = {"model": tiny_model, "image_size": 16, "source": "glyphs"}, OPTIONS[name].default
    before = builder.build(options)
    stored, key = before.model_dump_json(), before.key
    monkeypatch.setitem(OPTIONS, name, replace(OPTIONS[name], default=default))
    after = builder.build(options)
    assert option_value(after, name) == default and after.key != key
    assert builder.build(options | {name: old}).key == Method.model_validate_json(stored).key == key
    assert options_of(before)[name] == old


def test_the_property_test_covers_every_option():
    assert {*VALUES, "model", "checkpoint", "network"} == set(OPTIONS)


@settings(max_examples=80)
@given(st.data())
def test_any_method_goes_to_options_and_back_to_its_key(builder, tiny_model, tiny_cnn, data):
    def draw():
        try:
            return builder.build(data.draw(written([{"model": tiny_model}] * 5 + [{"checkpoint": tiny_cnn}])))
        except InputError:
            assume(False)

    method, other = draw(), draw()
    options = json.loads(json.dumps(all_options(method)))
    checked = Options.checked({name: each for name, each in options.items() if name in OPTIONS}).given()
    assert builder.build(options | checked).key == method.key
    assert Method.model_validate(json.loads(method.model_dump_json())).key == method.key
    # Training seeds are one row of a table, so they alone may look alike.
    seeds = {each.training and each.training.seed for each in (method, other)}
    assert (options_of(method, other) == options_of(other, other)) == (method.key == other.key) or len(
        seeds
    ) > 1


def test_every_option_is_a_key_a_flag_and_a_dimension(cli):
    flags = cli("evaluate", "--help")[1] + cli("train", "--help")[1]
    for name in OPTIONS:
        assert name in MethodSpec.model_fields and f"--{name.replace('_', '-')} " in flags
        assert name in Space.model_fields


def test_a_temperature_for_each_head_has_one_spelling_and_the_models_length(builder, tiny_model):
    def build(tau):
        return builder.build({"model": tiny_model, "image_size": 16} | Options.checked({"tau": tau}).given())

    assert build({2: [0.5] * HEADS, 1: [1] * HEADS}).key == build({2: 0.5}).key
    with pytest.raises(InputError, match="2 values for block 2, but the model has 4 attention heads"):
        build({2: [0, 5]})
