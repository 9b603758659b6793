"""What can be checked of a GPU or a TPU without one."""

import re
from dataclasses import replace

import jax
import numpy as np
import pytest

from experiments import mnist_cmmva, mnist_cnn, mnist_conditional_va, mnist_dpbn, mnist_mmva
from experiments import svhn_cmmva as svhn
from mmgen.data.sources import load_dataset
from mmgen.recipes import defaults
from mmgen.sweep.compiled import CompiledPlan
from mmgen.training import devices

DPBN = replace(mnist_dpbn.EXPERIMENT.fast, classes=(), layers="6-3", weight_decay=0.0)
MODELS = {
    "cmmva": mnist_cmmva.EXPERIMENT.fast,
    "mmva": mnist_mmva.EXPERIMENT.fast,
    "svhn": svhn.EXPERIMENT.fast,
    "table": defaults.MMVA,
    "cnn": mnist_cnn.EXPERIMENT.fast,
    "conditional_va": mnist_conditional_va.EXPERIMENT.fast,
    **{name: replace(DPBN, model=name) for name in ("dpbn", "pbn", "aec", "vae", "rbm")},
}


def compiled(settings, bars, **changes):
    settings = replace(settings, dataset=str(bars), **changes)
    data = load_dataset(settings.selection())
    (settings,) = settings.resolved(data)
    return CompiledPlan(settings.plan(data), 0, devices.grid()), settings


def lowered(settings, bars, platforms, **changes):
    plan, settings = compiled(settings, bars, **changes)
    trainer, stacked = plan.trainer(len(plan.plan.stages) - 1), devices.stack([settings] * 2)
    inputs = *trainer.feed.supply(stacked.seed, 0, 1), np.zeros(trainer.feed.layout, np.int32)
    traced = trainer.advance.trace(trainer.blank(stacked), stacked, *inputs, 1)
    return [traced.lower(lowering_platforms=(platform,)).as_text() for platform in platforms]


@pytest.mark.parametrize("name", MODELS)
def test_each_step_lowers_with_no_host_callback(bars, name):
    for text in lowered(MODELS[name], bars, ("cuda", "tpu")):
        assert "stablehlo.all_reduce" in text
        assert not re.search(r"callback|infeed|outfeed|stablehlo\.(send|recv)|lapack", text)
        assert ("stablehlo.convolution" in text) == (name in ("cmmva", "svhn", "cnn"))


def test_bfloat16_reaches_every_convolution_and_spares_the_losses(bars):
    (text,) = lowered(MODELS["cmmva"], bars, ["cuda"], precision="bfloat16")
    convolutions = re.findall(r"stablehlo\.convolution.*", text)
    assert convolutions and all("xbf16>" in line for line in convolutions)
    assert "lhs_precision_type = bf16" in text
    assert not re.search(r"stablehlo\.(exponential|log|log_plus_one|reduce)\b.*bf16", text)


def test_bfloat16_spares_the_solve(bars):
    (text,) = lowered(DPBN, bars, ["tpu"], precision="bfloat16")
    products = re.findall(r"stablehlo\.dot_general.*", text)
    reduced = [line for line in products if "HIGHEST" not in line]
    assert len(products) > 20 and len(reduced) == 3  # The classifier's, and its two gradients.


def test_groups_are_as_large_as_memory_allows_and_all_of_one_size(bars, monkeypatch):
    plan, settings = compiled(MODELS["cnn"], bars, network="mlp")
    needed = plan.trainer(0).member_bytes(settings)
    state = sum(
        leaf.nbytes for leaf in jax.tree.leaves(plan.trainer(0).blank(devices.stack([settings])))
    )
    assert 2 * state < needed < 10 * state
    assert plan.width(11, settings, 0) == 1
    monkeypatch.setattr(devices, "memory_bytes", lambda: 2 * 5 * needed)
    assert [plan.width(members, settings, 0) for members in (1, 5, 6, 11)] == [1, 5, 3, 4]
