"""Two processes under torchrun give the results of one."""

import json
from pathlib import Path

import torch.distributed.run
from child_process import START_METHOD, run_in_child, run_script
from safetensors.torch import load_file
from support import assert_same

JOB = Path(__file__).with_name("distributed_job.py")


def test_two_processes_give_the_gradients_and_metrics_of_one(tmp_path):
    run_script(JOB, tmp_path / "single")  # first, so that forked workers inherit its imports and kernels
    options = f"--nproc-per-node=2 --standalone --local-addr=127.0.0.1 --start-method={START_METHOD}"
    arguments = [*options.split(), "--run-path", str(JOB), str(tmp_path / "parallel")]
    assert run_in_child(torch.distributed.run.main, arguments) == 0
    names = ("single", "parallel")
    single, parallel = (load_file(tmp_path / name / "gradients.safetensors") for name in names)
    assert len(single) == len(parallel) >= 8
    for stage, gradient in single.items():
        assert (gradient - parallel[stage]).norm() < 1e-4 * gradient.norm(), stage
    single, parallel = (json.loads((tmp_path / name / "metrics.json").read_text()) for name in names)
    assert (single["world_size"], parallel["world_size"]) == (1, 2)
    assert_same(single["metrics"], parallel["metrics"], 1e-9)
