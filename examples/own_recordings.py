"""Evaluate baselines on custom eye-tracking data: python own_recordings.py DIRECTORY

DIRECTORY holds images/ and fixations.csv. Without it, this script writes a small example with simulated
observers.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

import glimpse_agents


def write_simulated_study(directory):
    rng = np.random.default_rng(0)
    rows = []
    (directory / "images").mkdir()
    for index in range(20):
        image = Image.new("RGB", (640, 480), "gray")
        centres = rng.uniform(60, (580, 420), (3, 2))
        for centre in centres.tolist():
            ImageDraw.Draw(image).circle(centre, 30, "red")
        image.save(directory / "images" / f"{index}.png")
        for subject in range(5):
            for centre in centres:
                rows.append((f"{index}.png", f"simulated-{subject}", *rng.normal(centre, 10), 250))
    fixations = pd.DataFrame(rows, columns=["image", "subject", "x", "y", "duration"])
    fixations.to_csv(directory / "fixations.csv", index=False)
    return directory


with tempfile.TemporaryDirectory() as temporary_directory:
    directory = Path(sys.argv[1]) if len(sys.argv) > 1 else write_simulated_study(Path(temporary_directory))
    print(glimpse_agents.compare(["random", "center", "saliency"], "GlimpseFreeView-v0", dataset=directory))
    if len(sys.argv) == 1:
        print("The observers in the row called human are simulated.")
