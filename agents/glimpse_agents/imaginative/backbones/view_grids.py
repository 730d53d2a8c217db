"""The backbone of view-grids, which are imagined as linear combinations of principal components."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from glimpse_agents.baselines.gaussian import NOISE_INFLATION
from glimpse_agents.imaginative.backbones.base import (
    Backbone,
    Context,
    Examples,
    GainNetwork,
    Readout,
    SceneShape,
)
from glimpse_agents.imaginative.flows import MultivariateGaussian
from glimpse_agents.imaginative.glimpses import Geometry, GlimpseSequence, PixelSlices
from glimpse_agents.imaginative.likelihoods import Gaussian, downsample_mean
from glimpse_agents.imaginative.settings import ImaginativeSettings
from glimpse_agents.layers import build_mlp
from glimpse_agents.training import Batch
from glimpse_gym import World
from glimpse_gym.data import AZIMUTHS, ELEVATIONS, VIEW_SIZE

VIEW_COUNT = ELEVATIONS * AZIMUTHS
INPUT_SIZE = 16
"""The edge length, in pixels, to which the linear model downsamples each view."""
MIN_NOISE_VARIANCE = 0.005
"""A floor for data sets so small that the components explain all their variance."""
MAX_FITTED_GRIDS = 2000
READOUT_NOISE_STD = 0.7
"""The noise added to the read-out's input in training, which prevents it from memorising objects."""


def split_views(grids: Tensor) -> Tensor:
    """Downsample (batch, 1, height, width) `grids` and reshape them to (batch, views, pixels)."""
    tiles = downsample_mean(grids, (ELEVATIONS * INPUT_SIZE, AZIMUTHS * INPUT_SIZE)).reshape(
        -1, ELEVATIONS, INPUT_SIZE, AZIMUTHS, INPUT_SIZE
    )
    return tiles.transpose(2, 3).reshape(-1, VIEW_COUNT, INPUT_SIZE**2)


class LinearGaussianModel(nn.Module):
    """Infers a view-grid's principal-component coefficients from *evidence*, their sufficient statistics.

    If a grid is a linear combination of principal components with Gaussian coefficients, a few views give the
    exact posterior of the coefficients. This needs no training, and beats a network trained for minutes.

    Evidence is (..., components + views): the seen pixels' projections on the components, followed by an
    indicator of the seen views.

    Attributes:
        mean: (views, pixels) mean grid.
        loadings: (views * pixels, components) scaled principal components.
        grams: (views, components**2) flattened Gram matrix of each view's loadings.
        noise: The variance of the observation noise.
        same_camera: (views, views), 1 where two views have the same camera position.
    """

    def __init__(self, component_count: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(VIEW_COUNT, INPUT_SIZE**2))
        self.loadings = nn.Buffer(torch.zeros(VIEW_COUNT * INPUT_SIZE**2, component_count))
        self.grams = nn.Buffer(torch.zeros(VIEW_COUNT, component_count**2))
        self.noise = nn.Buffer(torch.ones(()))
        # The twelve views from a pole are rotations of one image.
        camera = torch.arange(VIEW_COUNT).clamp(AZIMUTHS - 1, VIEW_COUNT - AZIMUTHS)
        self.same_camera = nn.Buffer((camera == camera.unsqueeze(1)).float(), persistent=False)

    def fit_statistics(self, mean: Tensor, components: Tensor, grids: Tensor) -> None:
        """Store `mean` (1, height, width) and `components` (height, width, n), and fit `noise` to `grids`."""
        loadings = split_views(components.permute(2, 0, 1).unsqueeze(1)).permute(1, 2, 0)
        self.mean.copy_(split_views(mean.unsqueeze(0))[0])
        self.loadings.copy_(loadings.flatten(0, 1))
        self.grams.copy_((loadings.mT @ loadings).flatten(1))
        residuals = (split_views(grids) - self.mean).flatten(1) - self.project_grids(grids) @ self.loadings.T
        self.noise.copy_((NOISE_INFLATION * residuals.square().mean()).clamp(min=MIN_NOISE_VARIANCE))

    @property
    def explained_variances(self) -> Tensor:
        """The (components,) variance that each component explains, summed over the pixels."""
        return self.grams[:, :: self.loadings.shape[1] + 1].sum(0) + MIN_NOISE_VARIANCE

    def project_grids(self, grids: Tensor) -> Tensor:
        """Return the (batch, components) coefficients of fully observed `grids`."""
        with torch.autocast(grids.device.type, enabled=False):
            return (split_views(grids) - self.mean).flatten(1) @ self.loadings / self.explained_variances

    def compute_evidence(self, sequence: GlimpseSequence) -> Tensor:
        """Compute the (time, batch, components + views) evidence of each glimpse separately."""
        views = sequence.geometry.grid.nearest(sequence.centres).flatten()
        pixels = (
            downsample_mean(sequence.render_windows(), (INPUT_SIZE, INPUT_SIZE)).flatten(1) - self.mean[views]
        )
        rows = views.unsqueeze(1) * INPUT_SIZE**2 + torch.arange(INPUT_SIZE**2, device=views.device)
        projections = F.embedding_bag(rows, self.loadings, mode="sum", per_sample_weights=pixels)
        return torch.cat([projections, F.one_hot(views, VIEW_COUNT)], 1).unflatten(
            0, sequence.centres.shape[:2]
        )

    def accumulate_evidence(self, sequence: GlimpseSequence, initial: Tensor | None) -> Tensor:
        """Return the total evidence after each glimpse. A repeated camera position adds nothing."""
        evidence = self.compute_evidence(sequence)
        totals = [torch.zeros_like(evidence[0]) if initial is None else initial]
        for update in evidence:
            is_repeat = (update[:, -VIEW_COUNT:] @ self.same_camera * totals[-1][:, -VIEW_COUNT:]).sum(
                1, keepdim=True
            )
            totals.append(totals[-1] + update * (1 - is_repeat))
        return torch.stack(totals[1:])

    def forward(self, evidence: Tensor) -> MultivariateGaussian:
        """Return the posterior of the coefficients, given (batch, components + views) `evidence`."""
        projections, seen_views = evidence[:, :-VIEW_COUNT], evidence[:, -VIEW_COUNT:]
        with torch.autocast(evidence.device.type, enabled=False):
            precision = (seen_views / self.noise @ self.grams).unflatten(1, (projections.shape[1], -1))
            precision.diagonal(dim1=1, dim2=2).add_(1)
            factor = torch.linalg.cholesky_ex(precision).L
            return MultivariateGaussian(
                torch.cholesky_solve(projections.unsqueeze(2) / self.noise, factor).squeeze(2), factor
            )


class ViewGridBackbone(Backbone):
    """The latent has one dimension per principal component, and the networks correct a linear model.

    The decoder's last layer is the components themselves. Because it is linear, it decodes 1/16 of the pixels
    at 1/16 of the cost, which gives an unbiased estimate of the likelihood.

    Attributes:
        components: (height, width, latent) principal components, scaled by their standard deviations.
        guess: The linear-Gaussian model, which gives the flows' base distribution.
        encoder: A residual correction of the projection on the components.
        decoder: A residual correction of the coefficients.
        features: Embeds the evidence of one glimpse.
        mixer: Maps the GRU's state, the linear model's mean and the seen views to h_t.
    """

    pixel_stride = 4
    initial_std = 1.0

    def __init__(self, settings: ImaginativeSettings, shape: SceneShape) -> None:
        super().__init__(settings, shape)
        view_size = max(1, min(settings.side, VIEW_SIZE) // self.pixel_stride) * self.pixel_stride
        self.size = (ELEVATIONS * view_size, AZIMUTHS * view_size)
        latent, width, hidden = settings.latent, settings.width, settings.hidden
        self.likelihood = Gaussian(math.prod(self.size), settings.sigma)
        self.components = nn.Buffer(torch.zeros(*self.size, latent))
        self.guess = LinearGaussianModel(latent)
        self.encoder = build_mlp(latent, width, 2 * latent)
        self.decoder = build_mlp(latent, width, latent)
        for parameter in (*self.encoder[-1].parameters(), *self.decoder[-1].parameters()):
            nn.init.zeros_(parameter)
        self.features = nn.Sequential(nn.Linear(latent + VIEW_COUNT, hidden), nn.LayerNorm(hidden), nn.SiLU())
        self.mixer = nn.Sequential(build_mlp(hidden + latent + VIEW_COUNT, hidden, hidden), nn.SiLU())

    def fit_statistics(self, world: World) -> Tensor:
        mean = super().fit_statistics(world)
        roll_step = VIEW_SIZE if world.hidden_azimuth else 0
        grids = torch.stack(
            [
                (downsample_mean(grid[None].roll(roll_step * index, 3) / 255, self.size) - mean).flatten()
                for index, grid in enumerate(world.images[:: math.ceil(len(world) / MAX_FITTED_GRIDS)])
            ]
        )
        rank = min(self.components.shape[2], *grids.shape)
        _, singular_values, axes = torch.svd_lowrank(grids, rank, niter=1)
        self.components[..., :rank] = (axes * singular_values / math.sqrt(len(grids))).view(*self.size, rank)
        self.guess.fit_statistics(mean, self.components, grids[::8].view(-1, *mean.shape) + mean)
        return mean

    def encode_scenes(self, target: Tensor) -> Tensor:
        coefficients = self.guess.project_grids(target)
        return (F.pad(coefficients, (0, coefficients.shape[1])) + 0.3 * self.encoder(coefficients))[:, None]

    def decode_latents(self, latents: Tensor, pixels: PixelSlices) -> Tensor:
        coefficients = latents + 0.3 * self.decoder(latents)
        components = self.components[pixels]
        return F.linear(coefficients, components.flatten(0, 1)).unflatten(2, components.shape[:2])

    def embed_glimpses(self, sequence: GlimpseSequence) -> Tensor:
        scales = F.pad(self.guess.explained_variances / VIEW_COUNT, (0, VIEW_COUNT), value=0.3)
        return self.features(self.guess.compute_evidence(sequence).flatten(0, 1) / scales).unsqueeze(1)

    def accumulate_memory(self, sequence: GlimpseSequence, initial: Tensor | None) -> Tensor:
        return self.guess.accumulate_evidence(
            sequence, None if initial is None else initial.squeeze(1)
        ).unsqueeze(2)

    def compute_context(self, memory: Tensor) -> Context:
        state, evidence = memory.squeeze(1).tensor_split([self.settings.hidden], 1)
        posterior = self.guess(evidence.detach())
        features = self.mixer(torch.cat([state, posterior.mean, evidence[:, -VIEW_COUNT:]], 1))
        return Context(features.unsqueeze(1), posterior)

    def build_readout(self) -> Readout:
        return ViewGridReadout(self.settings, self.guess)

    def build_gain_network(self) -> GainNetwork:
        return ViewGridGainNetwork(self.settings)

    def augment_examples(self, examples: Examples, batch: Batch) -> Examples:
        """Mirror half of the objects, each in the plane that changes it least, to keep its orientation."""
        images = examples.images
        # Each view is flipped, and azimuth a becomes -a (lateral) or 180 degrees - a (longitudinal).
        lateral = images.flip(3).roll(VIEW_SIZE, 3)
        longitudinal = lateral.roll(VIEW_SIZE * AZIMUTHS // 2, 3)
        lateral_change, longitudinal_change = (
            (mirrored[:, :, 4::8].float() - images[:, :, 4::8]).abs().sum((1, 2, 3))
            for mirrored in (lateral, longitudinal)
        )
        variant = torch.where(batch.rand() < 0.5, 1 + (longitudinal_change < lateral_change), 0)
        indices = variant * batch.size + torch.arange(batch.size, device=batch.device)
        return examples._replace(images=torch.cat([images, lateral, longitudinal]).index_select(0, indices))


class ViewGridReadout(Readout):
    """Classifies the linear model's posterior mean, which has the same coordinates for any set of views."""

    def __init__(self, settings: ImaginativeSettings, linear_model: LinearGaussianModel) -> None:
        super().__init__()
        self._shared = (linear_model,)  # not a submodule, so that only the backbone stores its state
        width = 8 * settings.readout_width
        self.network = nn.Sequential(build_mlp(settings.latent, width, width), nn.SiLU())
        self.head = nn.Linear(width, settings.classes)

    def update_memory(self, sequence: GlimpseSequence, memory: Tensor | None = None) -> Tensor:
        return self._shared[0].accumulate_evidence(sequence, memory)[-1]

    def forward(self, memory: Tensor, noise: Tensor | float = 0.0) -> tuple[Tensor, list[Tensor]]:
        (linear_model,) = self._shared
        weights = linear_model.explained_variances**0.25  # the weak components are mostly noise
        features = self.network(linear_model(memory).mean * weights / weights.mean() + noise)
        return self.head(features), [features, memory[:, -VIEW_COUNT:]]

    def compute_training_logits(self, memory: Tensor, batch: Batch) -> Tensor:
        return self(memory, READOUT_NOISE_STD * batch.randn(memory.shape[1] - VIEW_COUNT))[0]


class ViewGridGainNetwork(GainNetwork):
    def __init__(self, settings: ImaginativeSettings) -> None:
        super().__init__()
        width = 8 * settings.readout_width
        self.network = build_mlp(width + VIEW_COUNT + settings.classes, width, VIEW_COUNT)

    def forward(self, logits: Tensor, features: list[Tensor], geometry: Geometry) -> Tensor:
        return self.network(torch.cat([*features, 4 * logits.softmax(1)], 1)).float()
