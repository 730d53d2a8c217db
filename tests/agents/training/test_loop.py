"""The training loop resumes exactly, and never loses a valid checkpoint."""

import errno
import itertools
import pathlib
from functools import partial

import pytest
import torch
from torch import nn

from glimpse_agents.training import Run, Stage, fit
from glimpse_gym import GlimpseError

INPUTS = torch.randn(50, 2, 4, 4, generator=torch.Generator().manual_seed(0))
assert_equal = partial(torch.testing.assert_close, rtol=0, atol=0)


def train_network(directory, get_loss_scale=lambda batch: 1.0):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.Dropout(0.2), nn.Flatten(), nn.Linear(12, 1))
    model.to(memory_format=torch.channels_last)

    def compute_loss(batch):
        inputs = INPUTS[batch.indices(50)] + 0.1 * batch.randn(2, 4, 4)
        return (model(inputs)[:, 0] - inputs.mean((1, 2, 3))).square().mean() * get_loss_scale(batch)

    def compute_score():
        return -model(INPUTS).sub(0.1).abs().mean()

    stages = [
        Stage(
            "first",
            35,
            16,
            model.parameters(),
            compute_loss,
            0.02,
            clip=1.0,
            average=0.9,
            validate=compute_score,
        ),
        Stage("second", 25, 8, model[3].parameters(), compute_loss, finish=lambda: model[3].bias.add_(1)),
    ]
    with Run.claim(directory, {"seed": 0}) as run:
        run.checkpoint_seconds = 0
        fit(model, stages, run)
    return run.weights()


@pytest.fixture(scope="module")
def uninterrupted_weights(tmp_path_factory):
    return train_network(tmp_path_factory.mktemp("uninterrupted"))


def test_repeatedly_interrupted_run_equals_an_uninterrupted_one(tmp_path, uninterrupted_weights):
    call_counter = itertools.count()

    def interrupt_periodically(batch):
        if next(call_counter) % 13 == 12:
            raise KeyboardInterrupt
        return 1.0

    for interruption_count in range(20):  # noqa: B007
        try:
            weights = train_network(tmp_path, interrupt_periodically)
            break
        except KeyboardInterrupt:
            continue
    assert interruption_count >= 4
    assert_equal(weights, uninterrupted_weights)


def test_nan_loss_stops_training_and_keeps_the_last_valid_checkpoint(tmp_path, uninterrupted_weights):
    with pytest.raises(GlimpseError, match="loss of the stage first became nan"):
        train_network(tmp_path, lambda batch: float("nan") if batch.step == 22 else 1.0)
    assert_equal(train_network(tmp_path), uninterrupted_weights)


def test_full_disk_keeps_the_last_checkpoint_intact(tmp_path, monkeypatch, uninterrupted_weights):
    write_bytes = pathlib.Path.write_bytes

    def write_partially(path, data):
        write_bytes(path, data[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_disk_at_step_20(batch):
        if batch.step == 20:
            monkeypatch.setattr(pathlib.Path, "write_bytes", write_partially)
        return 1.0

    with pytest.raises(OSError, match="No space"):
        train_network(tmp_path, fill_disk_at_step_20)
    monkeypatch.undo()
    assert not list(tmp_path.glob(".partial*"))
    assert Run(tmp_path, {}).checkpoint()[1]["step"] == 18
    assert_equal(train_network(tmp_path), uninterrupted_weights)


def fit_linear_model(directory, max_batch_size=16, **options):
    """Return the weights after 5 steps, on a device whose memory holds `max_batch_size` samples."""
    torch.manual_seed(0)
    model = nn.Linear(32, 1)

    def compute_loss(batch):
        if batch.size > max_batch_size:
            raise torch.OutOfMemoryError
        return (model(INPUTS[batch.indices(50)].flatten(1)) - batch.randn(1)).square().mean()

    stage = Stage("linear", 5, 15, model.parameters(), compute_loss, 0.1, mixed_precision=False, **options)
    with Run.claim(directory, {"seed": 0}) as run:
        fit(model, [stage], run)
    return run.weights()


def test_microbatches_give_the_weights_of_the_full_batch(tmp_path):
    torch.testing.assert_close(
        fit_linear_model(tmp_path / "micro", max_batch_size=3), fit_linear_model(tmp_path / "full")
    )
    with pytest.raises(GlimpseError, match="A single sample of the stage linear exceeds the memory"):
        fit_linear_model(tmp_path / "empty", max_batch_size=0)


def test_l2_term_differs_from_decoupled_weight_decay(tmp_path):
    no_decay = fit_linear_model(tmp_path / "no-decay")["weight"]
    adamw = fit_linear_model(tmp_path / "adamw", weight_decay=0.1)["weight"]
    l2 = fit_linear_model(tmp_path / "l2", weight_decay=0.1, decoupled=False)["weight"]
    assert not torch.allclose(l2, adamw, atol=1e-3) and not torch.allclose(l2, no_decay, atol=1e-3)


def test_fit_restores_the_global_generator(tmp_path):
    model = nn.Linear(2, 1)
    stage = Stage("noise", 2, 1, model.parameters(), lambda batch: model(torch.rand(2)).sum())
    state = torch.get_rng_state()
    with Run.claim(tmp_path, {"seed": 0}) as run:
        fit(model, [stage], run)
    assert torch.get_rng_state().equal(state)


def fit_two_heads(directory, requested_stages, interrupted_stage=None):
    """Return the run, and the names of the stages that took steps. The stages are independent."""
    torch.manual_seed(0)
    model, names = nn.ModuleDict({name: nn.Linear(32, 1) for name in "ab"}), set()

    def compute_loss(name, batch):
        if name == interrupted_stage and batch.step == 11:
            raise KeyboardInterrupt
        names.add(name)
        return (model[name](INPUTS[batch.indices(50)].flatten(1)) - batch.randn(1)).square().mean()

    stages = [Stage(name, 12, 4, model[name].parameters(), partial(compute_loss, name)) for name in model]
    with Run.claim(directory, {"seed": 0}) as run:
        run.checkpoint_seconds, run.requested_stages = 0, requested_stages
        fit(model, stages, run)
    return run, names


@pytest.mark.parametrize(("first", "second"), ["ab", "ba"])
def test_stages_that_are_added_later_give_the_weights_of_one_training(tmp_path, first, second):
    expected = fit_two_heads(tmp_path / "complete", None)[0].weights()
    run, names = fit_two_heads(tmp_path / "added", [first])
    assert names == {first} and run.list_missing_stages() == [second]
    run, names = fit_two_heads(tmp_path / "added", [second])
    assert names == {second} and not run.list_missing_stages()
    assert_equal(run.weights(), expected)

    with pytest.raises(KeyboardInterrupt):
        fit_two_heads(tmp_path / "interrupted", [first], interrupted_stage=first)
    assert_equal(fit_two_heads(tmp_path / "interrupted", [second])[0].weights(), expected)
