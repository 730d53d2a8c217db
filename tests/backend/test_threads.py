"""Thread limits apply only during an environment's own calls."""

import os
import subprocess
import sys

import gymnasium as gym
import pytest
import torch
from support import IMAGE

from glimpse_gym import GlimpseError
from glimpse_gym.sensors import Crop

FORK_PROGRAM = """
import os
import gymnasium as gym, glimpse_gym, torch

def compute_threaded_reward(state, observation):
    matrix = torch.ones(512, 512)
    return (matrix @ matrix).exp_().isinf().float().mean().expand(len(state.step))

class ThreadCounter(gym.Wrapper):
    def count_threads(self):
        return torch.get_num_threads()

torch.set_num_threads(2)
torch.ones(2**22).exp() @ torch.ones(2**22)
for reward in (None, compute_threaded_reward):
    envs = gym.make_vec(
        "GlimpseFreeView-v0", 2, "async", {"context": "fork"}, [ThreadCounter],
        split="validation", reward=reward, render_mode="rgb_array",
    )
    envs.reset(seed=0), envs.step(envs.action_space.sample()), envs.render()
    print(*envs.call("count_threads"))
    envs.close()
if not (pid := os.fork()):
    os._exit(torch.get_num_threads())
print(torch.get_num_threads(), os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_workers_do_not_hang_and_keep_their_thread_count():
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    output = subprocess.check_output(
        [sys.executable, "-c", FORK_PROGRAM], env=environment, timeout=120, text=True
    )
    assert output.split() == ["2"] * 6


def test_step_uses_one_thread_and_restores_the_thread_count():
    class CountingCrop(Crop):
        def __call__(self, *arguments):
            thread_counts.append(torch.get_num_threads())
            return super().__call__(*arguments)

    thread_counts, original_count = [], torch.get_num_threads()
    env = gym.make_vec(IMAGE, 4, sensor=CountingCrop(8))
    torch.set_num_threads(3)
    try:
        env.reset(seed=0)
        env.step(env.action_space.sample())
        with pytest.raises(GlimpseError):
            env.step([-1] * 4)
        assert thread_counts[-2:] == [1, 1] and torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(original_count)
