"""The GPU memory that the `paper` presets require: python -m benchmarks.memory

It counts the live tensors of each step on the meta device, in float32, so it needs no GPU. The scenes and the
libraries' workspaces are not included.
"""

import weakref
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import torch
from torch.fx.experimental import _config
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from glimpse_agents.imaginative import presets, train
from glimpse_agents.imaginative.model import ImaginativeModel
from glimpse_agents.imaginative.perceiver import ImaginativePerceiver
from glimpse_agents.imaginative.policies import Uncertainty
from glimpse_agents.imaginative.trajectories import TrajectoryBuffer
from glimpse_agents.scanpath.agent import ScanpathAgent
from glimpse_agents.scanpath.network import DecoderState, ScanpathNetwork
from glimpse_agents.scanpath.settings import get_preset
from glimpse_agents.training import Batch
from glimpse_gym.core.core import Core
from glimpse_gym.data.arrays import from_memory
from glimpse_gym.data.scenes import Scenes
from glimpse_gym.envs.world import make_world
from glimpse_gym.evaluation.rollout import choose_gpu_batch_size
from glimpse_gym.progress import console
from glimpse_gym.rewards import resolve_reward

META = torch.device("meta")
GIB = 2**30
FREE_BYTES = 15 * GIB  # on a GPU of 16 GiB
CITYSCAPES_SIZED_SCENES = Scenes(
    np.zeros((2, 3, 320, 640), np.uint8),
    class_maps=np.resize(np.arange(19, dtype=np.uint8), (2, 320, 640)),
    classes=tuple(map(str, range(19))),
)


class PeakMemoryMode(TorchDispatchMode):
    """Records the maximum total size of live meta tensors in `peak_bytes`. Reads from the device return 0."""

    def __init__(self):
        super().__init__()
        self.peak_bytes = 0
        self._live_bytes = 0
        self._counted_storages = weakref.WeakSet()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if (
            function == torch.ops.aten._to_copy.default
            and args[0].is_meta
            and kwargs.get("device", META) != META
        ):
            return torch.zeros(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype))
        if function == torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            return torch.zeros((), dtype=args[0].dtype).item()
        result = function(*args, **kwargs)
        input_storages = get_meta_storages(args)
        for storage in get_meta_storages(result):
            if storage not in self._counted_storages and storage not in input_storages:
                self._counted_storages.add(storage)
                self._add_bytes(storage.nbytes())
                weakref.finalize(storage, self._add_bytes, -storage.nbytes())
        return result

    def _add_bytes(self, byte_count):
        self._live_bytes += byte_count
        self.peak_bytes = max(self.peak_bytes, self._live_bytes)


def get_meta_storages(tree):
    return [leaf.untyped_storage() for leaf in tree_leaves(tree) if torch.is_tensor(leaf) and leaf.is_meta]


def measure_peak_gib(function, model):
    """Return the peak GiB of `function()` plus the weights of `model`.

    With gradients enabled the weights count four times: once each for themselves, Adam's two moments and the
    best checkpoint.
    """
    model.zero_grad()
    with PeakMemoryMode() as mode, mock.patch("torch.autocast"):  # the meta device has no autocast
        function()
    weight_bytes = sum(parameter.nbytes for parameter in model.parameters())
    return (mode.peak_bytes + weight_bytes * (4 if torch.is_grad_enabled() else 1)) / GIB


def measure_imaginative(env_id, **arguments):
    """Return the GiB of a full batch and of a microbatch of 1, and evaluation's batch size and its GiB."""
    world = make_world(env_id, META, **arguments)
    settings = presets.get_preset("paper", world)
    model = ImaginativeModel(settings, world.describe()).to(META)
    buffer = TrajectoryBuffer(world, settings, 0)
    paths = world.positions.new_zeros(len(world) + settings.paths, world.steps + 1, 2)
    buffer._paths = dict.fromkeys(train.POLICIES, paths)

    def run_training_step(stage, batch_size):
        batch = Batch(0, stage.name, 0, 1, batch_size, torch.device("cpu"))
        batch.device, batch.generator = META, None
        loss = stage.loss(batch)
        (loss if torch.is_tensor(loss) else loss["loss"]).backward()

    def run_evaluation_step(num_envs):
        core = Core(world, num_envs, resolve_reward(world))
        agent, perceiver = Uncertainty(model), ImaginativePerceiver(model)
        observation = core.reset()
        agent.reset(core.describe_episodes())
        perceiver.reset(core.describe_episodes())
        perceiver.observe(observation)
        truth = core.get_truth()
        perceiver.score(truth)
        perceiver.observe(core.step(agent.act(observation))[0])
        perceiver.score(truth)

    stages = list(train.build_stages(model, settings, buffer))
    batch_gib = max(
        measure_peak_gib(partial(run_training_step, stage, stage.batch_size), model) for stage in stages
    )
    microbatch_gib = max(measure_peak_gib(partial(run_training_step, stage, 1), model) for stage in stages)
    num_envs = choose_gpu_batch_size(world, None, FREE_BYTES)
    with torch.no_grad():
        evaluation_gib = measure_peak_gib(partial(run_evaluation_step, num_envs), model)
    return batch_gib, microbatch_gib, num_envs, evaluation_gib


def measure_scanpath(**arguments):
    """Return the same four values as `measure_imaginative`."""
    world = make_world("GlimpseVQA-v0", dataset="shapes-vqa-small", **arguments)
    settings = get_preset("paper", world)
    network = ScanpathNetwork(settings, world.steps).to(META)
    agent = ScanpathAgent(network, temperature=1.0)

    def run_training_step(batch_size):
        # This covers SCST too, whose samples share the decoder state of their outcome.
        zeros = partial(torch.zeros, device=META)
        scene = network.see(network.encoder(zeros(batch_size, 240, 320, 3)), zeros(batch_size, 64))
        cells = zeros(batch_size * len(settings.outcomes), dtype=torch.int64)
        state = DecoderState(network, scene, zeros(len(cells), 1200), cells)
        loss = 0
        for _ in range(world.steps):
            loss = loss + sum(network(state).log_prob(cells))
            loss = loss + network.fixate(state, cells).log_prob(cells + 1)
        loss.sum().backward()

    def run_evaluation_steps(num_envs):
        meta_world = make_world(world.env_id, META, **world.arguments | {"view": "full"})
        core = Core(meta_world, num_envs, resolve_reward(meta_world))
        observation = core.reset()
        # The worst case: every episode has a different image.
        agent.reset(replace(core.describe_episodes(), keys=tuple(map(str, range(num_envs)))))
        for _ in range(2):
            agent.act(observation)

    batch_gib = measure_peak_gib(partial(run_training_step, settings.batch_size), network)
    microbatch_gib = measure_peak_gib(partial(run_training_step, 1), network)
    with torch.no_grad():
        num_envs = choose_gpu_batch_size(world, agent, FREE_BYTES)
        evaluation_gib = measure_peak_gib(partial(run_evaluation_steps, num_envs), network)
    return batch_gib, microbatch_gib, num_envs, evaluation_gib


CASES = {
    "`imaginative`, digits": partial(measure_imaginative, "GlimpseImage-v0"),
    "`imaginative`, view-grids": partial(measure_imaginative, "GlimpseViewGrid-v0"),
    "`imaginative`, streets of 640x320": partial(
        measure_imaginative,
        "GlimpseStreet-v0",
        dataset=from_memory({"train": CITYSCAPES_SIZED_SCENES}),
        glimpse_size=160,
        glimpses=6,
    ),
    "`scanpath`, 16 fixations": measure_scanpath,
    "`scanpath`, 64 fixations": partial(measure_scanpath, glimpses=64),
}

if __name__ == "__main__":
    console.quiet = True
    _config.meta_nonzero_assume_all_nonzero = True
    print(
        "| `paper` preset | full batch | smallest microbatch | episodes per evaluation batch | evaluation |"
    )
    print("|---|--:|--:|--:|--:|")
    for name, measure_case in CASES.items():
        print("| {} | {:.1f} | {:.1f} | {:,} | {:.1f} |".format(name, *measure_case()), flush=True)
