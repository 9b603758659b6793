import runpy
from pathlib import Path

import pytest

from examples import new_model

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / name))


@pytest.mark.slow
def test_a_flax_model_learns_from_our_losses():
    names = run("flax_model.py")
    assert names["error"] < 0.12 and names["elbo"].mean() > -27  # The mean image gives -27.3.


def test_a_layer_trains_through_the_solve():
    errors = run("inverse_layer.py")["errors"]
    assert errors[-1] < 0.25 * errors[0]


@pytest.mark.slow
@pytest.mark.computes
def test_a_table_with_holes_is_classified_and_filled():
    names = run("table_with_holes.py")
    assert names["accuracy"] > 0.9 and names["mse"] < 0.8


@pytest.mark.slow
@pytest.mark.computes
def test_own_networks_in_linen_and_nnx_are_swept():
    models = runpy.run_path(str(EXAMPLES / "own_networks.py"), run_name="__main__")["models"]
    assert models[1].metrics["test_error"] < 0.04
    assert models[0].sample(200).std(0).mean() > 0.08  # The digits' own is 0.22.


def test_a_new_model_gets_the_trainer(train, tmp_path):
    (result,) = train(new_model, tmp_path, "--batch_size=10", draws=True)
    assert result["test_error"] == 0 and list(tmp_path.glob("*/figures/curves.png"))
