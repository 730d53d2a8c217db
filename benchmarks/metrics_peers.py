"""Times GazeParser and multimatch-gaze. `metrics.py` runs this in the peers' virtual environment.

It reads {"pairs": [[human, predicted], ...], "round_size": n} from standard input, and scores complete rounds
of n pairs. It prints one line of JSON with each metric's `rate`, in pairs per second of processor time, and
its `scores`.
"""

import json
import sys
import time

import multimatch_gaze
import numpy as np
from GazeParser.ScanMatch import ScanMatch

MIN_SECONDS = 0.5


def make_scanmatch(time_bin):
    """Return a function that converts a scanpath, and one that scores two converted scanpaths."""
    matcher = ScanMatch(Xres=320, Yres=240, Xbin=16, Ybin=12, Offset=(0, 0), TempBin=time_bin, Threshold=3.5)

    def convert_scanpath(scanpath):
        return matcher.fixationToSequence(np.array(scanpath)).astype(np.int32)

    return convert_scanpath, lambda human, predicted: [matcher.match(human, predicted)[0]]


def make_multimatch():
    """Return the same two functions as `make_scanmatch`, for MultiMatch."""

    def convert_scanpath(scanpath):
        return np.rec.fromarrays(np.transpose(scanpath), names="start_x,start_y,duration")

    def score_pair(human, predicted):
        return multimatch_gaze.docomparison(human, predicted, screensize=[320, 240])

    return convert_scanpath, score_pair


def measure_metric(convert_scanpath, score_pair, pairs, round_size):
    """Return the `rate` and the `scores` of `score_pair`. Set-up and `convert_scanpath` are not timed."""
    scores = []
    elapsed = 0.0
    for pair in pairs:
        human, predicted = map(convert_scanpath, pair)
        start_time = time.process_time()
        score = score_pair(human, predicted)
        elapsed += time.process_time() - start_time
        scores.append([float(value) for value in score])
        if elapsed > MIN_SECONDS and len(scores) % round_size == 0:
            break
    return {"rate": len(scores) / elapsed, "scores": scores}


if __name__ == "__main__":
    peers = {
        "scanmatch": make_scanmatch(0),
        "scanmatch_duration": make_scanmatch(50),
        "multimatch": make_multimatch(),
    }
    request = json.load(sys.stdin)
    print(json.dumps({name: measure_metric(*functions, **request) for name, functions in peers.items()}))
