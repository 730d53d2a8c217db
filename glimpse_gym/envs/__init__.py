"""One module per id, and the adapters for `gym.make` and `gym.make_vec`."""
