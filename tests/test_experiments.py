"""Each experiment besides CMMVA, briefly, through its command line."""

import json
from dataclasses import replace

import numpy as np
import pytest
import scipy.io
from PIL import Image

import mmgen
from experiments import maxent_image as image
from experiments import mnist_conditional_va, mnist_dpbn, mnist_mmva, svhn_cmmva
from mmgen.data.sources import load_again
from mmgen.errors import UserError
from mmgen.store.folder import RunFolder

DIGITS = ("--dataset=mnist_5k", "--classes=0,1", "--batch_size=50")
QUICK = ("--batch_size=12", "--pegasos_steps=2000")


@pytest.fixture(scope="module")
def va(train, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("va")
    flags = "--C=0", "--epochs=5", "--pegasos_steps=100"
    train(mnist_mmva, workdir, *DIGITS, *flags)
    return workdir


@pytest.mark.slow
@pytest.mark.computes
def test_init_from_takes_the_networks_over_as_they_are(train, va, tmp_path):
    train(
        mnist_mmva, tmp_path, *DIGITS, f"--init_from={next(va.glob('*/weights.npz'))}", "--epochs=0"
    )
    model = mmgen.load(tmp_path)
    np.testing.assert_array_equal(model.sample(2), mmgen.load(va).sample(2))
    np.testing.assert_array_equal(
        model.scores(model.sample(2)), mmgen.load(va).scores(model.sample(2))
    )
    with pytest.raises(SystemExit, match=r"does not fit.*decoder/0/kernel is \(50, 500\)"):
        train(mnist_mmva, tmp_path, *DIGITS, f"--init_from={va}", "--latents=3")


@pytest.mark.slow
@pytest.mark.computes
def test_the_plain_vae_does_not_collapse_to_the_prior(train, tmp_path, monkeypatch):
    holding_out = replace(mnist_mmva.PLAIN_VAE, validation_share=1 / 6)
    monkeypatch.setattr(mnist_mmva, "PLAIN_VAE", holding_out)
    flags = "--dataset=mnist_5k", "--C=0", "--epochs=10", "--pegasos_steps=100"
    (result,) = train(mnist_mmva, tmp_path, *flags)
    assert result["test_kl"] > 2 and result["test_elbo"] > -190  # A collapsed one gives -205.
    data = load_again(*RunFolder.find(tmp_path).data_reference(), "", "")
    assert len(data.validation.y)  # The run records the recipe's split, and not MMVA's.


@pytest.mark.slow
@pytest.mark.computes
def test_the_conditional_va_classifies_and_leaves_its_base_frozen(train, va, tmp_path):
    (result,) = train(mnist_conditional_va, tmp_path, *DIGITS, f"--init_from={va}", "--epochs=12")
    assert result["test_error"] < 0.03
    kernels = mmgen.load(tmp_path).params["base"]["encoder"], mmgen.load(va).params["encoder"]
    np.testing.assert_array_equal(*(each["0"]["kernel"] for each in kernels))


@pytest.mark.slow
def test_with_c_zero_no_label_reaches_the_networks(train, bars, tmp_path):
    with np.load(bars) as data:
        x, y = data["x"], data["y"]
    decoders = []
    for name, labels in {"true": y, "shifted": np.roll(y, 7)}.items():
        np.savez(tmp_path / f"{name}.npz", x_train=x, y_train=labels, x_test=x, y_test=y)
        flags = f"--dataset={tmp_path / name}.npz", "--network=mlp", "--optimizer=adam", "--C=0"
        train(svhn_cmmva, tmp_path / name, *QUICK, *flags, "--epochs=1")
        decoders.append(mmgen.load(tmp_path / name).params["encoder"]["0"]["kernel"])
    np.testing.assert_array_equal(*decoders)


@pytest.mark.slow
def test_svhn_pretrains_its_encoder_and_imputes_in_the_normalised_space(train, tmp_path, rng):
    y = np.arange(40) % 2 + 9
    x = rng.integers(0, 50, (32, 32, 3, 40), np.uint8)
    x[::4, :, :, y == 9] = x[:, ::4, :, y == 10] = 255
    for split in ("train", "test"):
        scipy.io.savemat(tmp_path / f"{split}_32x32.mat", {"X": x, "y": y[:, None]})
    flags = f"--dataset={tmp_path}", "--batch_size=8", "--pretrain_epochs=2", "--epochs=1"
    flags += "--recipe=paper", "--noextra", "--validation_size=0", "--width=32"
    (result,) = train(svhn_cmmva, tmp_path / "runs", *flags, draws=True)
    lines = (tmp_path / "runs" / result["run"] / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["stage"] for line in lines] == ["cnn", "cnn", "max-margin"]

    model, images = mmgen.load(tmp_path / "runs"), np.moveaxis(x, -1, 0)[:2].astype(float)
    assert model.predict(images).tolist() == [9, 0]
    damaged = model.preprocess(images)
    damaged[:, :5] = images[:, :5] = np.nan
    assert abs(model.impute(damaged, method="chain")).max() < 10
    with pytest.raises(UserError, match="cannot be undone"):
        model.impute(images)


@pytest.mark.parametrize(
    "model",
    ["aec", *(pytest.param(name, marks=pytest.mark.slow) for name in ("vae", "rbm"))],
)
def test_each_auto_encoder_learns_the_bars(train, bars, tmp_path, model):
    flags = f"--model={model}", "--layers=6-3", "--classes=", "--epochs=50", "--weight_decay=0"
    (result,) = train(mnist_dpbn, tmp_path, *QUICK, *flags, draws=model == "aec")
    assert result["test_error"] == 0 and result["test_mse"] < 0.02  # The mean image gives 0.06.
    x = np.load(bars)["x"]
    assert abs(mmgen.load(tmp_path).reconstruct(x) - x).mean() < 28


@pytest.mark.slow
def test_the_papers_route_ends_in_a_working_dpbn(train, bars, tmp_path):
    flags = "--recipe=paper", "--layers=6-3", "--classes=", "--epochs=30", "--C=1"
    flags += (
        "--unit_map=sigmoid",
        "--start=pca",
    )  # On so few examples, a random start needs longer.
    (result,) = train(mnist_dpbn, tmp_path, *QUICK, *flags)
    lines = (tmp_path / result["run"] / "metrics.jsonl").read_text().splitlines()
    records = [json.loads(line) for line in lines]
    assert [*dict.fromkeys(record["stage"] for record in records)] == [
        "rbm1",
        "rbm2",
        "pbn",
        "dpbn",
    ]
    likelihoods = [record["train_log_likelihood"] for record in records if record["stage"] == "pbn"]
    assert likelihoods[-1] > likelihoods[0]
    assert result["sampling_efficiency"] == 1 and result["test_error"] == 0
    assert np.isfinite(mmgen.load(tmp_path).log_likelihood(np.load(bars)["x"])).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_the_uniform_prior_rebuilds_a_two_tone_image_best(tmp_path, dtype):
    disc = np.hypot(*np.ogrid[-20:20, -24:24]) < 12
    Image.fromarray(disc.astype(dtype) * np.iinfo(dtype).max).save(tmp_path / "disc.png")
    image.run(
        image.ImageSettings(workdir=tmp_path, image=str(tmp_path / "disc.png"), frequencies=6)
    )
    mse = {
        row["prior"]: row["test_mse"] for row in json.loads((tmp_path / "results.json").read_text())
    }
    assert mse["uniform"] < 0.5 * min(mse["Gaussian"], mse["exponential"])
