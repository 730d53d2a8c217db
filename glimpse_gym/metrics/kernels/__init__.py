"""Numba kernels, with one module per metric.

Each module defines `NAMES`, the names of its metrics, and `metrics(inputs, pair_count, names, **options)`,
which returns a (pair_count,) array for each of `names`. `inputs` holds the `points` and `spans` of the human
and of the predicted `PackedScanpaths`, followed by `blocks`: a (blocks, 4) int64 array of human start,
human end, prediction start and prediction end indices. Every pair within a block is scored, and the output
concatenates the blocks' flattened (humans, predictions) matrices.
"""

MODULES = ("scanmatch", "multimatch", "sed", "stde")
