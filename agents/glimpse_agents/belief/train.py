"""The trainer of the belief, which is the policy `infogain` and the frozen input of `ppo` and `a2c`."""

from contextlib import suppress
from functools import cached_property, partial

import torch
from torch import Tensor

from glimpse_agents.belief.network import BeliefModel
from glimpse_agents.belief.policy import BeliefInfoGain
from glimpse_agents.belief.samples import CHUNK_SIZE, Paths, Samples
from glimpse_agents.belief.settings import BeliefSettings, get_preset
from glimpse_agents.training import Batch, Dependency, Run, Stage, fit
from glimpse_agents.windows import count_crops
from glimpse_gym import Feature, GlimpseError, World

VALIDATION_FRACTION = 1 / 8
"""The maximum number of validation images and scanpaths, relative to that for training."""
STATISTICS_VIEW_COUNT = 64


class Objectives:
    """The losses of both stages on one split. Glimpses are encoded when a loss first needs them."""

    def __init__(self, model: BeliefModel, world: World, fraction: float = 1.0) -> None:
        self._model, self._world, self._fraction = model, world, fraction

    @cached_property
    def samples(self) -> Samples:
        return Samples(self._world, self._model, max(1, int(self._fraction * self._model.settings.images)))

    @cached_property
    def paths(self) -> Paths:
        return self.samples.record_paths(max(1, int(self._fraction * self._model.settings.paths)))

    def prepare_prior(self) -> None:
        self._model.prior.encoder.fit_statistics(self.samples.overviews.select(slice(STATISTICS_VIEW_COUNT)))

    def prepare_update(self) -> None:
        self._model.update.encoder.fit_statistics(self.paths.views.select(slice(STATISTICS_VIEW_COUNT)))

    def compute_prior_loss(self, batch: Batch) -> dict[str, Tensor]:
        task_indices = batch.indices(len(self.samples))
        losses = self._compute_losses(self._compute_prior_keys(task_indices), task_indices, batch)
        penalty = self._model.settings.word_decay * self._model.prior.text.embeddings.weight.square().sum()
        return losses | {"loss": losses["loss"] + penalty / len(self.samples)}

    def compute_update_loss(self, batch: Batch) -> dict[str, Tensor]:
        path_indices = batch.indices(len(self.paths.task_indices))
        keys = self._compute_updated_keys(path_indices, batch.step)
        return self._compute_losses(keys, self.paths.task_indices[path_indices], batch)

    def score_prior(self) -> float:
        """Return the mean log-probability of the evidence's cell after the reset."""
        chunks = torch.arange(len(self.samples), device=self._world.device).split(CHUNK_SIZE)
        losses = [
            self._compute_evidence_loss(self._compute_prior_keys(chunk), chunk[:, None]) for chunk in chunks
        ]
        return -float(torch.cat(losses).mean())

    def score_update(self) -> float:
        """Return that mean after further glimpses."""
        task_indices = self.paths.task_indices
        chunks = torch.arange(len(task_indices), device=self._world.device).split(CHUNK_SIZE)
        losses = [
            self._compute_evidence_loss(self._compute_updated_keys(chunk, index), task_indices[chunk, None])
            for index, chunk in enumerate(chunks)
        ]
        return -float(torch.cat(losses).mean())

    def _compute_prior_keys(self, task_indices: Tensor) -> Tensor:
        return self._model.prior(self.samples.overviews.select(self.samples.image_indices[task_indices]))

    def _compute_updated_keys(self, path_indices: Tensor, step: int) -> Tensor:
        """Return the keys after a prefix of each scanpath. Consecutive values of `step` cycle its length."""
        with torch.no_grad():
            keys = self._compute_prior_keys(self.paths.task_indices[path_indices])
        omitted_count = step % self._model.settings.path_length * count_crops(self._world.sensor)
        views = self.paths.views.select((path_indices, slice(-omitted_count or None)))
        return self._model.update(keys, self._model.update.summarise_views(views))

    def _compute_losses(self, keys: Tensor, task_indices: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Return the cross-entropies of several tasks on each image, and of all its labelled objects."""
        samples, settings = self.samples, self._model.settings
        siblings = samples.sample_siblings(task_indices, batch.rand(settings.tasks - 1))
        word_mask = batch.rand(settings.tasks, samples.tokens.shape[1]) >= settings.word_dropout
        evidence_loss = self._compute_evidence_loss(keys, siblings, word_mask).mean()
        images = samples.image_indices[task_indices]
        log_beliefs = self._model.compute_log_beliefs(keys, samples.class_tokens[None], is_task=False)
        objects = samples.objects.select(images)
        class_loss = objects.compute_cross_entropy(log_beliefs, samples.object_classes[images]).mean()
        loss = evidence_loss + settings.class_weight * class_loss
        return {"loss": loss, "evidence": evidence_loss, "classes": class_loss}

    def _compute_evidence_loss(
        self, keys: Tensor, task_indices: Tensor, word_mask: Tensor | int = 1
    ) -> Tensor:
        """Return (batch,) the mean cross-entropy of the evidence of (batch, n) `task_indices`."""
        log_beliefs = self._model.compute_log_beliefs(keys, self.samples.tokens[task_indices] * word_mask)
        map_indices = torch.arange(task_indices.shape[1], device=keys.device).unsqueeze(1)
        evidence = self.samples.evidence.select(task_indices)
        return evidence.compute_cross_entropy(log_beliefs, map_indices) / task_indices.shape[1]


class BeliefTrainer:
    """Trains the belief after the reset (stage `prior`), and its change by later glimpses (`update`)."""

    name = "belief"
    independent_of = (
        Dependency.REWARD,
        Dependency.VIEW,
        Dependency.DENSE,
        Dependency.MEMORY,
        Dependency.STOP,
        Dependency.GUIDANCE,
    )

    def is_suitable(self, world: World) -> bool:
        return world.has_boxed_centres and Feature.BOXES in world.has

    def settings(self, preset: str, world: World) -> BeliefSettings:
        world.require("The belief learns from the boxes that tasks need", Feature.BOXES)
        if not world.has_boxed_centres:
            raise GlimpseError(
                "The belief requires frame_size='native' or sensor='box', got fixed-size scenes and "
                f"sensor={world.describe()['sensor']!r}."
            )
        return get_preset(preset, world)

    def train(self, world: World, settings: BeliefSettings, run: Run) -> None:
        model = BeliefModel(settings).to(world.device)
        training, validation = Objectives(model, world), None
        with suppress(GlimpseError):  # the data set may have no validation split
            validation_world = world.changed(split=world.dataset.tuning_split)
            if Feature.BOXES in validation_world.has:
                validation = Objectives(model, validation_world, VALIDATION_FRACTION)
        make_stage = partial(
            Stage,
            batch_size=settings.batch_size,
            weight_decay=0.05,
            betas=(0.9, 0.98),
            decay="linear",
            clip=1.0,
            mixed_precision=False,
            validations=5,
        )
        prior_stage = make_stage(
            "prior",
            settings.steps,
            parameters=model.prior.parameters(),
            loss=training.compute_prior_loss,
            learning_rate=settings.learning_rate,
            prepare=training.prepare_prior,
            validate=validation.score_prior if validation else None,
        )
        update_stage = make_stage(
            "update",
            settings.update_steps,
            parameters=model.update.parameters(),
            loss=training.compute_update_loss,
            learning_rate=settings.learning_rate / 2,
            prepare=training.prepare_update,
            validate=validation.score_update if validation else None,
        )
        fit(model, [prior_stage, update_stage], run)

    def load(self, run: Run, device: torch.device) -> BeliefInfoGain | BeliefModel:
        return BeliefInfoGain(load_model(run, device))


class FrozenBeliefTrainer(BeliefTrainer):
    """The prerequisite of a policy that reads the belief."""

    def load(self, run: Run, device: torch.device) -> BeliefModel:
        return load_model(run, device)


def load_model(run: Run, device: torch.device) -> BeliefModel:
    return run.restore(lambda: BeliefModel(run.settings(BeliefSettings)), device)


INFOGAIN, FROZEN_BELIEF = BeliefTrainer(), FrozenBeliefTrainer()
