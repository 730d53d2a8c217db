import torch

from glimpse_agents import Batch


def test_epoch_visits_each_index_once():
    indices = torch.cat([Batch(0, "stage", step, 9, 7, torch.device("cpu")).indices(10) for step in range(9)])
    assert indices[:60].view(6, 10).sort().values.equal(torch.arange(10).expand(6, 10))
    assert not indices[:10].equal(indices[10:20])
