from glimpse_gym.metrics import object_shares


def test_task_object_takes_precedence_over_an_enclosing_object():
    boxes, path = [[0, 0, 100, 100], [40, 40, 60, 60]], [[50, 50, 1], [10, 10, 1], [60, 50, 1], [200, 5, 1]]
    assert object_shares(path, boxes, [False, True]).tolist() == [0.25, 0.5, 0.25]
