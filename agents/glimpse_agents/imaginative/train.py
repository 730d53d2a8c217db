"""The trainer and its stages."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from glimpse_agents.baselines.coverage import Coverage
from glimpse_agents.baselines.random import Random
from glimpse_agents.imaginative import inpainting, presets
from glimpse_agents.imaginative.backbones.large_images import LargeImageBackbone
from glimpse_agents.imaginative.backbones.streets import ResNetTrunk
from glimpse_agents.imaginative.losses import EXPLORATION_POLICIES, Losses
from glimpse_agents.imaginative.model import BACKBONES, ImaginativeModel
from glimpse_agents.imaginative.perceiver import ImaginativePerceiver
from glimpse_agents.imaginative.policies import OVERVIEW_MESSAGE, InfoGain, Uncertainty, UncertaintyPixel
from glimpse_agents.imaginative.settings import ImaginativeSettings
from glimpse_agents.imaginative.trajectories import BLIND_POLICIES, TrajectoryBuffer
from glimpse_agents.training import Dependency, Run, Stage, fit
from glimpse_gym import Agent, Feature, GlimpseError, World

POLICIES = (*EXPLORATION_POLICIES, "infogain")
PRETRAINED_LEARNING_RATE_FACTOR = 0.2
FINE_DETAIL_STEP_FACTOR = 4
"""The ratio of the steps of the stage `fine detail` to `detail_steps`."""


@dataclass(frozen=True)
class ImaginativeTrainer:
    """Trains a run that contains the perceiver and three policies. `load` returns a `policy_class`."""

    policy_class: Callable[[ImaginativeModel], Agent]
    name = "imaginative"
    needs = (Feature.CLASSES, Feature.CLASS_MAPS)
    independent_of = (
        Dependency.REWARD,
        Dependency.VIEW,
        Dependency.DENSE,
        Dependency.MEMORY,
        Dependency.STOP,
        Dependency.VALIDATION_SPLIT,
        Dependency.TARGETS_OR_BOXES,
    )

    def settings(self, preset: str, world: World) -> ImaginativeSettings:
        if self.policy_class is InfoGain:
            world.require("`infogain` requires classes, answers or the boxes of targets", *self.needs)
            if presets.has_native_overview(world):
                raise GlimpseError(OVERVIEW_MESSAGE)
        return presets.get_preset(preset, world)

    def train(self, world: World, settings: ImaginativeSettings, run: Run) -> None:
        model = build_model(world, settings)
        fit(model, list(build_stages(model, settings, TrajectoryBuffer(world, settings, run.seed))), run)

    def load(self, run: Run, device: torch.device) -> Agent:
        return self.policy_class(load_model(run, device))

    def load_perceiver(self, run: Run, device: torch.device) -> ImaginativePerceiver:
        return ImaginativePerceiver(load_model(run, device))


UNCERTAINTY, UNCERTAINTY_PIXEL, INFOGAIN = map(ImaginativeTrainer, (Uncertainty, UncertaintyPixel, InfoGain))


def load_model(run: Run, device: torch.device) -> ImaginativeModel:
    return run.restore(
        lambda: ImaginativeModel(run.settings(ImaginativeSettings), run.config["environment"]), device
    )


def build_model(world: World, settings: ImaginativeSettings) -> ImaginativeModel:
    """Build an untrained model with the training split's statistics and any pretrained weights.

    Raises:
        GlimpseError: If `settings` are inconsistent with each other or with `world`.
    """
    if settings.classes != (class_count := presets.count_classes(world)):
        raise GlimpseError(
            f"The setting classes must be the data set's {class_count}, got {settings.classes}."
        )
    if settings.levels != world.sensor.levels:
        raise GlimpseError(
            f"The setting levels must be the sensor's {world.sensor.levels}, got {settings.levels}."
        )
    backbone_class = BACKBONES[settings.backbone]
    is_large = issubclass(backbone_class, LargeImageBackbone)
    scene_type = world.frame.is_native, presets.has_native_overview(world)
    if (backbone_class.is_native, backbone_class.has_overview) != scene_type:
        raise GlimpseError(
            f"The setting backbone={settings.backbone!r} does not match frame_size and sensor. Omit it."
        )
    if world.has_boxed_centres and settings.objective != "likelihood":
        raise GlimpseError(
            "With frame_size='native' or sensor='box', the setting objective must be 'likelihood', got "
            f"{settings.objective!r}."
        )
    if backbone_class.is_native and not (settings.detail_steps and settings.keep_seen):
        raise GlimpseError(
            "Native scenes require a positive detail_steps and keep_seen=True, got "
            f"detail_steps={settings.detail_steps} and keep_seen={settings.keep_seen}."
        )
    if settings.detail_steps and not (is_large and settings.keep_seen):
        raise GlimpseError(
            "The setting detail_steps requires backbone='large-images' and keep_seen=True, got "
            f"backbone={settings.backbone!r} and keep_seen={settings.keep_seen}. Set detail_steps to 0."
        )
    if settings.min_acuity and not settings.detail_steps:
        raise GlimpseError(
            f"The setting min_acuity={settings.min_acuity} requires a positive detail_steps, got 0. Set "
            "min_acuity to 0."
        )
    if settings.inpainter:
        if not is_large or world.frame.channels != 3:
            raise GlimpseError(
                "The setting inpainter requires large colour images (backbone='large-images', 3 channels), "
                f"got backbone={settings.backbone!r} and {world.frame.channels} channel(s)."
            )
        inpainting.load_inpainter(settings.inpainter, world.device)  # fail before training if unavailable
    model = ImaginativeModel(settings, world.describe()).to(world.device)
    model.imagination.prior.copy_(model.imagination.backbone.fit_statistics(world))
    if model.encoder is not None:
        world.require("The setting `encoder` requires one class label per scene", Feature.CLASSES)
        model.encoder.fit_statistics(world)
    for trunk in _find_resnet_trunks(model):
        trunk.load_pretrained()
    return model


def build_stages(
    model: ImaginativeModel, settings: ImaginativeSettings, buffer: TrajectoryBuffer
) -> Iterator[Stage]:
    """Yield the training stages in order. Their names seed the batches, so renaming one changes the weights.

    The generative model trains without labels, and is then frozen. The direct read-out and the gain network
    then alternate, and the latent read-out comes last.
    """
    losses = Losses(model, settings, buffer)
    make_stage = partial(Stage, betas=(0.9, 0.99), decay="linear")
    agent_factories: dict[str, Callable[[], Agent]] = {
        "random": partial(Random, buffer.world),
        "coverage": partial(Coverage, buffer.world),
        "uncertainty": partial(Uncertainty, model, settings.path_samples),
        "uncertainty-pixel": partial(UncertaintyPixel, model, settings.path_samples),
        "infogain": partial(InfoGain, model),
    }

    def record_paths(policies: tuple[str, ...]) -> None:
        for policy in policies:
            buffer.record_paths(policy, agent_factories[policy])

    make_generative_stage = partial(
        make_stage,
        batch_size=settings.batch_size,
        learning_rate=settings.learning_rate,
        weight_decay=settings.weight_decay,
        clip=100.0,
        prepare=partial(record_paths, BLIND_POLICIES),
    )
    # Only parameters that receive a gradient are updated, so the encoder is fixed after `autoencoder`.
    objectives = {
        "autoencoder": (settings.autoencoder_steps, losses.compute_autoencoder_loss),
        "imagination": (settings.steps, losses.imagination),
        "calibration": (settings.calibration_steps, partial(losses.imagination, calibrate=True)),
    }
    for name in objectives if settings.objective == "likelihood" else ["imagination"]:
        steps, loss = objectives[name]
        yield make_generative_stage(
            name, steps, parameters=_group_parameters(model.imagination, settings.learning_rate), loss=loss
        )
    if (detail := model.imagination.detail) is not None:
        yield make_generative_stage(
            "detail",
            settings.detail_steps,
            parameters=detail.parameters(),
            loss=partial(losses.compute_detail_loss, detail),
            learning_rate=0.02,
        )
    if model.fine_detail is not None:
        yield make_generative_stage(
            "fine detail",
            settings.detail_steps * FINE_DETAIL_STEP_FACTOR,
            parameters=model.fine_detail.parameters(),
            loss=partial(losses.compute_fine_detail_loss, model.fine_detail),
            learning_rate=0.01,
            clip=1.0,
        )
    if model.readout is None or model.scout is None:
        return
    for round_number, steps in enumerate(settings.readout_steps, 1):
        is_last_round = round_number == len(settings.readout_steps)
        policies = POLICIES if round_number > 1 else EXPLORATION_POLICIES
        yield make_stage(
            f"read-out {round_number}",
            steps,
            batch_size=settings.readout_batch_size,
            parameters=_group_parameters(model.readout, settings.readout_learning_rate),
            loss=partial(losses.compute_readout_loss, model.readout, policies),
            learning_rate=settings.readout_learning_rate,
            weight_decay=0.05,
            clip=1.0,
            prepare=partial(record_paths, policies),
            finish=None if is_last_round else partial(_update_snapshot, model.scout, model.readout, buffer),
        )
        if model.gain is not None and not is_last_round:
            yield make_stage(
                f"gain {round_number}",
                settings.gain_steps,
                batch_size=settings.gain_batch_size,
                parameters=model.gain.parameters(),
                loss=partial(
                    losses.compute_gain_loss if model.encoder is None else losses.compute_offline_gain_loss,
                    model.gain,
                    model.scout,
                ),
                learning_rate=3e-3,
                clip=1.0,
                prepare=partial(record_paths, EXPLORATION_POLICIES),
            )
    if model.latent_readout is not None:
        yield make_stage(
            "latent read-out",
            settings.latent_steps,
            batch_size=settings.batch_size,
            parameters=model.latent_readout.parameters(),
            loss=partial(losses.compute_latent_readout_loss, model.latent_readout, POLICIES),
            learning_rate=5e-3,
            prepare=partial(record_paths, POLICIES),
        )


def _update_snapshot(snapshot: nn.Module, readout: nn.Module, buffer: TrajectoryBuffer) -> None:
    """Copy `readout` to the `snapshot` that `infogain` uses, and discard that policy's stale paths."""
    snapshot.load_state_dict(readout.state_dict())
    buffer.discard_paths("infogain")


def _find_resnet_trunks(network: nn.Module) -> list[ResNetTrunk]:
    return [module for module in network.modules() if isinstance(module, ResNetTrunk)]


def _group_parameters(network: nn.Module, learning_rate: float) -> list[dict[str, Any]]:
    """Return two optimiser groups: new parameters, and pretrained ones with a lower learning rate."""
    pretrained = {parameter for trunk in _find_resnet_trunks(network) for parameter in trunk.parameters()}
    trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
    return [
        {"params": [parameter for parameter in trainable if parameter not in pretrained]},
        {
            "params": [parameter for parameter in trainable if parameter in pretrained],
            "lr": PRETRAINED_LEARNING_RATE_FACTOR * learning_rate,
        },
    ]
