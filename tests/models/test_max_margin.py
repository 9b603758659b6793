import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mmgen import losses
from mmgen.models.classifier import Hyper
from mmgen.models.likelihoods import Bernoulli, Gaussian
from mmgen.models.max_margin import MaxMarginVae
from mmgen.nets.layers import Dense
from mmgen.nets.modules import Decoder, Encoder
from mmgen.nets.papers import NETWORKS, Sizes, mnist_convnet
from mmgen.protocol import Batch

KEY = jax.random.key(0)
HYPER = Hyper(
    C=3.0, margin=1.0, temperature=0.0, prior_variance=2.0, weight_decay=0.0, num_examples=7
)


def vae(networks, latents, likelihood, classes, **options):
    encoder, decoder = networks
    parts = {"shape": decoder.shape, "latents": latents, "likelihood": likelihood}
    return MaxMarginVae(encoder=encoder, decoder=decoder, classes=classes, **parts, **options)


def test_the_mnist_network_is_the_papers_in_conventional_layout(rng):
    model = vae(mnist_convnet(Sizes((28, 28, 1), 1, 0.5, 0.5)), 50, Bernoulli(), 10)
    x = rng.random((2, 28, 28, 1), np.float32)
    params = jax.jit(model.init)(KEY, x)
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == pytest.approx(1.89e6, 0.005)

    def conv(part, x, padding):
        size, *_, channels = part["kernel"].shape
        return nn.Conv(channels, (size, size), padding=padding).apply({"params": part}, x)

    def dense(part, x):
        return nn.relu(x.reshape(2, -1) @ part["kernel"] + part["bias"])

    def unpool(x):
        return jnp.kron(x, jnp.array([[1.0, 0.0], [0.0, 0.0]])[None, :, :, None])

    @jax.jit
    def by_flax(x):
        e, d = (
            [part[name] for name in sorted(part)]
            for part in map(params.get, ("encoder", "decoder"))
        )
        for part, padding in zip(e, (0, 1, 0, 1, 1), strict=False):
            x = nn.relu(conv(part, x, padding))
            x = x if padding else nn.max_pool(x, (2, 2), (2, 2))
        features, head = dense(e[5], x), params["posterior"]["mean"]
        x = dense(d[1], dense(d[0], features @ head["kernel"] + head["bias"])).reshape(2, 5, 5, 64)
        for part, padding in zip(d[2:], (1, 2, 1, 1), strict=False):
            x = nn.relu(conv(part, unpool(x) if padding == 2 else x, padding))
        return features, nn.sigmoid(conv(d[6], unpool(x), 4))

    ours = jax.jit(lambda x: (model.features(params, x), model.reconstruct(params, x)))(x)
    for got, expected in zip(ours, by_flax(x), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("shape", [(3, 2, 1), (17, 30, 3), (70, 70, 2)])
def test_every_network_fits_any_image(network, shape):
    width, depth = {1: (0, 0), 3: (5, 1), 2: (12, 3)}[shape[-1]]
    model = vae(NETWORKS[network](Sizes(shape, 2, 0.5, 0.5, width, depth)), 4, Gaussian(), 3)
    x = jnp.zeros((2, *shape))
    assert jax.eval_shape(lambda: model.reconstruct(model.init(KEY, x), x)).shape == x.shape


def small(**options):
    networks = Encoder((Dense(5),), activation="softplus"), Decoder((Dense(4),), (4,))
    return vae(networks, 2, Bernoulli(), 2, **options)


def copies(count):
    x = jnp.tile(jnp.array([0.1, 0.9, 0.0, 1.0]), (count, 1))
    return Batch(x, jnp.zeros(count, int), jnp.ones(count)), jax.random.split(KEY, count)


@pytest.mark.parametrize("feature_source", ["hidden", "mean", "samples"])
def test_loss_and_penalty_add_up_to_the_public_objective(feature_source):
    model, (batch, keys) = small(feature_source=feature_source), copies(3)
    params = model.init(KEY, batch.x)
    loss, metrics = model.loss(params, batch, keys, HYPER)
    expected = losses.max_margin_objective(
        metrics["elbo"],
        metrics["hinge"],
        params["classifier"]["kernel"],
        C=3.0,
        num_examples=7,
        prior_variance=2.0,
    )
    np.testing.assert_allclose(loss.mean() + model.penalty(params, HYPER), expected, 1e-6)


def test_both_estimators_give_the_encoder_the_same_mean_gradient():
    batch, keys = copies(200_000)
    params = small(feature_source="samples").init(KEY, batch.x[:1] / 2 + 0.25)
    params["classifier"]["kernel"] = jnp.array([[1.0, 0.0], [0.0, 0.5]])

    def gradient(estimator):
        model = small(feature_source="samples", estimator=estimator, num_samples=2)
        loss = jax.jit(jax.grad(lambda p: model.loss(p, batch, keys, HYPER)[0].mean()))
        return np.array([head["bias"] for head in loss(params)["posterior"].values()])

    by_path, by_score = gradient("reparameterized"), gradient("score_function")
    assert abs(by_path).max() > 1 and (by_path != by_score).all()
    np.testing.assert_allclose(by_score, by_path, atol=0.06)
