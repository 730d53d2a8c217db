import pytest
import torch

from glimpse_agents.imaginative.perceiver import ImaginativePerceiver
from glimpse_agents.imaginative.policies import InfoGain, Uncertainty, UncertaintyPixel
from glimpse_gym.evaluation.rollout import Rollout


def test_uncertainty_policies_match_brute_force(build_components, start_batch):
    world, _, model, _ = build_components("GlimpseImage-v0", overrides={"side": 28, "keep_seen": False})
    core, observation, episodes = start_batch(world, 4)
    perceiver = ImaginativePerceiver(model)
    window_policy, pixel_policy = Uncertainty(model), UncertaintyPixel(model)
    for component in (perceiver, window_policy, pixel_policy):
        component.reset(episodes)
    unseen = torch.ones(4, 28, 28)
    corners = (world.positions - 4).tolist()
    for _ in range(3):
        perceiver.observe(observation)
        variance = perceiver.pictures()["imagined"][:, :, 0].var(1, correction=0)
        action = window_policy.act(observation)
        pixel_centres = world.positions[pixel_policy.act(observation)]
        for env_index, (x, y) in enumerate((core.state.centre - 4).tolist()):
            unseen[env_index, y : y + 8, x : x + 8] = 0
            unseen_variance = variance[env_index] * unseen[env_index]
            sums = torch.stack([unseen_variance[y : y + 8, x : x + 8].sum() for x, y in corners])
            assert sums[action[env_index]] > 0.9999 * sums.max()
            y, x = divmod(variance[env_index].argmax().item(), 28)
            assert pixel_centres[env_index].tolist() == [min(max(x, 4), 24), min(max(y, 4), 24)]
        observation, _ = core.step(action)


@pytest.mark.parametrize(
    ("policy_class", "expected_centre"), [(Uncertainty, [6, 22]), (UncertaintyPixel, [22, 5])]
)
def test_window_policy_maximises_variance_sum_and_pixel_policy_its_peak(
    build_components, start_batch, monkeypatch, policy_class, expected_centre
):
    world, _, model, _ = build_components("GlimpseImage-v0")
    variance = torch.zeros(1, 28, 28)
    variance[0, 5, 22], variance[0, 18:26, 2:10] = 1.0, 0.2
    monkeypatch.setattr(Uncertainty, "_update_uncertainty", lambda self, sequence: variance)
    _, observation, episodes = start_batch(world, 1)
    observation["location"] = world.frame.location(torch.tensor([[4, 4]]))
    policy = policy_class(model)
    policy.reset(episodes)
    assert world.positions[policy.act(observation)].tolist() == [expected_centre]


def test_infogain_never_repeats_a_view(build_components):
    world, _, model, _ = build_components("GlimpseViewGrid-v0")
    core = Rollout.from_world(world, InfoGain(model), torch.arange(4)).run_to_end().core
    assert all(len(path.unique(dim=0)) == world.glimpses for path in core.state.path.transpose(0, 1))
