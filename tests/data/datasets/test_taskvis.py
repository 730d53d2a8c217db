"""TaskVis, on files generated in its layout."""

from data.gaze_layouts import write_taskvis

from glimpse_gym.data.datasets.taskvis import TASKVIS


def test_durations_are_computed_before_rows_are_dropped(tmp_path):
    data = TASKVIS.load("all", write_taskvis(tmp_path))
    (item,) = data.items
    assert item.scanpaths("incorrect")[0].tolist() == [[35, 32, 133], [22, 40, 389]]
    assert (item.task, item.size, data.empty_trials) == ('"How" many?', (100, 60), 1)
    assert item.boxes[item.needed].tolist() == [[5, 2, 20, 30]]
