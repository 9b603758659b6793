"""MMVA and CMMVA: a VAE trained jointly with a max-margin classifier (Li et al., 2015)."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from mmgen import losses
from mmgen.algorithms import imputation
from mmgen.losses.gaussian import Estimator
from mmgen.models import classifier
from mmgen.models.likelihoods import Inputs, Likelihood, Outputs
from mmgen.nets import noise
from mmgen.nets.architecture import Architecture
from mmgen.nets.cpu.elementwise import dropout
from mmgen.nets.modules import INITIALIZERS, Decoder, Encoder, Posterior, apply
from mmgen.protocol import Batch, Keys, Metrics, Params, split_keys

Latents = Float[Array, "batch latents"]


class Encoding(NamedTuple):
    features: Float[Array, "batch features"]
    mean: Latents
    log_var: Latents


@dataclass(frozen=True)
class MaxMarginVae:
    """Minimises -ELBO + C · hinge.

    Attributes:
        feature_source: What the classifier reads: the encoder's "hidden" layers, the "mean" of
            q(z|x), or the average of `num_samples` "samples". Predictions on "samples" use the
            mean, which that average estimates.
        binarize: Whether training draws binary pixels afresh for each batch.
        classifier_dropout: The rate on the classifier's input alone, which spares q(z|x) the noise.
    """

    architecture: Architecture
    likelihood: Likelihood
    classes: int
    feature_source: str = "hidden"
    estimator: Estimator = "reparameterized"
    num_samples: int = 1
    analytic_kl: bool = True
    binarize: bool = False
    initializer: str = "he"
    classifier_dropout: float = 0.0

    @property
    def cpu_batch(self) -> int:
        return self.architecture.cpu_batch

    @property
    def latents(self) -> int:
        return self.architecture.latents

    @property
    def does_without_values(self) -> bool:
        return self.architecture.masking > 0

    def init(self, key: Key[Array, ""], x: Inputs) -> Params:
        keys = jax.random.split(key, 4)
        net, kernel_init = self.architecture, INITIALIZERS[self.initializer]
        (features, hidden), encoder = Encoder(net, kernel_init).init_with_output(keys[0], x[:1])
        (mean, _), posterior = Posterior(net.latents).init_with_output(keys[1], hidden)
        # The decoder starts at the data's mean: per channel on images, per value otherwise.
        per_unit = x.reshape(-1, x.shape[-1]) if net.canvas else x
        bias_init = nn.initializers.constant(self.likelihood.initial_bias(per_unit).ravel())
        decoder = Decoder(net, kernel_init, bias_init).init(keys[2], mean)
        width = features.shape[-1] if self.feature_source == "hidden" else net.latents
        return {
            "encoder": encoder["params"],
            "posterior": posterior["params"],
            "decoder": decoder["params"],
            "classifier": classifier.init(keys[3], width, self.classes),
        }

    def loss(
        self, params: Params, batch: Batch, keys: Keys, hyper: classifier.Hyper
    ) -> tuple[Float[Array, " batch"], Metrics]:
        pixel_keys, dropout_keys, latent_keys, classifier_keys = split_keys(keys, 4)
        x = _binarized(pixel_keys, batch.x) if self.binarize else batch.x
        q = self.encode(params, x, dropout_keys)
        elbo = losses.elbo(
            latent_keys,
            partial(self._observed_log_likelihood, params, x),
            q.mean,
            q.log_var,
            num_samples=self.num_samples,
            estimator=self.estimator,
            analytic_kl=self.analytic_kl,
        )
        scores = classifier.scores(
            params, dropout(classifier_keys, q.features, self.classifier_dropout)
        )
        if self.feature_source == "samples":
            hinge = losses.sampled_hinge_loss(
                latent_keys,
                q.mean,
                q.log_var,
                params["classifier"]["kernel"],
                batch.y,
                bias=params["classifier"]["bias"],
                cost=hyper.margin,
                temperature=hyper.temperature,
                num_samples=self.num_samples,
                estimator=self.estimator,
            )
        else:
            hinge = classifier.hinge(scores, batch.y, hyper)
        metrics = {"elbo": elbo, "hinge": hinge, "error": classifier.error(scores, batch.y)}
        return hyper.C * hinge - elbo, metrics

    def penalty(self, params: Params, hyper: classifier.Hyper) -> Float[Array, ""]:
        return classifier.penalty(params, hyper)

    def evaluate(self, params: Params, batch: Batch, keys: Keys) -> Metrics:
        pixel_keys, latent_keys = split_keys(keys, 2)

        def elbo_terms(x: Inputs, q: Encoding) -> losses.ElboTerms:
            return losses.elbo_terms(
                latent_keys,
                partial(self._observed_log_likelihood, params, x),
                q.mean,
                q.log_var,
            )

        q = self.encode(params, batch.x)
        log_likelihood, kl = elbo_terms(batch.x, q)
        error = classifier.error(classifier.scores(params, q.features), batch.y)
        metrics = {"error": error, "elbo": log_likelihood - kl, "kl": kl}
        if self.binarize:
            binary = _binarized(pixel_keys, batch.x)
            log_likelihood, kl = elbo_terms(binary, self.encode(params, binary))
            metrics["binary_elbo"] = log_likelihood - kl
        return metrics

    def encode(self, params: Params, x: Inputs, dropout_keys: Keys | None = None) -> Encoding:
        net = self.architecture
        features, hidden = apply(Encoder(net), params["encoder"], x, dropout_keys)
        mean, log_var = apply(Posterior(net.latents), params["posterior"], hidden)
        return Encoding(features if self.feature_source == "hidden" else mean, mean, log_var)

    def decode(self, params: Params, z: Latents) -> Outputs:
        return apply(Decoder(self.architecture), params["decoder"], z)

    def generate(self, params: Params, z: Latents) -> Inputs:
        """The mean of p(x|z)."""
        return self.likelihood.mean(self.decode(params, z))

    def features(self, params: Params, x: Inputs) -> Float[Array, "batch features"]:
        return self.encode(params, x).features

    def scores(self, params: Params, x: Inputs) -> Float[Array, "batch classes"]:
        return classifier.scores(params, self.features(params, x))

    def reconstruct(self, params: Params, x: Inputs) -> Inputs:
        return self.generate(params, self.encode(params, x).mean)

    def sample(self, params: Params, keys: Keys) -> Inputs:
        """The mean of p(x|z) for z drawn from the prior."""
        z = jax.vmap(lambda key: jax.random.normal(key, (self.latents,)))(keys)
        return self.generate(params, z)

    def log_likelihood(
        self, params: Params, x: Inputs, keys: Keys, num_samples: int
    ) -> Float[Array, " batch"]:
        q = self.encode(params, x)
        return losses.importance_log_likelihood(
            keys,
            lambda z: self.likelihood.log_likelihood(self.decode(params, z), x, ~jnp.isnan(x)),
            q.mean,
            q.log_var,
            num_samples=num_samples,
        )

    def impute(
        self, params: Params, x: Inputs, keys: Keys, method: str, steps: int = 100
    ) -> Inputs:
        """Fills the NaNs in x, by "fit" or by the paper's "chain" from a random first guess."""
        vae = imputation.Vae(
            encode=lambda x: self.encode(params, x)[1:],
            decode=partial(self.generate, params),
            log_likelihood=lambda z, x, observed: self.likelihood.log_likelihood(
                self.decode(params, z), x, observed
            ),
        )
        observed = ~jnp.isnan(x)
        if method == "fit":
            weight = self.likelihood.fitting_kl_weight(observed)
            return imputation.impute_by_fitting(
                keys, vae, x, observed, steps=steps, kl_weight=weight
            )
        guess_keys, chain_keys = split_keys(keys, 2)
        guess = jax.vmap(lambda key: self.likelihood.noise(key, x.shape[1:]))(guess_keys)
        x = jnp.where(observed, x, guess)
        return imputation.impute_by_chain(chain_keys, vae, x, observed, steps=steps)

    def _observed_log_likelihood(self, params: Params, x: Inputs, z: Latents) -> Array:
        observed = ~jnp.isnan(x) if self.architecture.reads_missing else None
        return self.likelihood.log_likelihood(self.decode(params, z), x, observed)


def _binarized(keys: Keys, x: Inputs) -> Inputs:
    return jnp.where(jnp.isnan(x), x, noise.uniform(keys, x.shape) < x)
