"""The trained answerer's canvases where centres carry a box."""

from support import VQA, make_small_dataset

from glimpse_agents import compare


def test_answerer_trains_with_the_box_sensor_on_scenes_of_a_fixed_size():
    settings = {"answerer": {"width": 8, "hidden": 16, "steps": 1, "batch_size": 2, "gain_steps": 1}}
    arguments = {"dataset": make_small_dataset(VQA, 3), "sensor": "box", "glimpses": 1}
    comparison = compare(["oracle"], VQA, settings=settings, repeats=1, **arguments)
    assert len(comparison["oracle"]["accuracy"]) == 2
