"""Parsing and rendering meshes on one thread. ModelNet10 is timed too if its zip is in GLIMPSE_GYM_DATA."""

import io
import os
import time
import zipfile
from pathlib import Path

import trimesh

from benchmarks.timing import Measurement, measure_rate
from glimpse_gym.data.meshes.off import parse_off
from glimpse_gym.data.meshes.raster import render_view_grid


def measure_call_rate(function, *arguments):
    def call_function():
        function(*arguments)
        return 1

    return measure_rate(call_function)


def parse_with_trimesh(data):
    return trimesh.load_mesh(io.BytesIO(data), "off", process=False)


def run_benchmarks():
    for subdivisions in (3, 7):
        sphere = trimesh.creation.icosphere(subdivisions)
        data = sphere.export(file_type="off").encode()
        size = f"{len(sphere.faces):,} triangles"
        rate = measure_call_rate(parse_off, data, "")
        yield Measurement(
            f"OFF files parsed, {size}", rate, "trimesh", measure_call_rate(parse_with_trimesh, data)
        )
        rate = measure_call_rate(render_view_grid, *parse_off(data, ""))
        yield Measurement(f"view-grids rendered, {size}", rate)

    path = Path(os.environ.get("GLIMPSE_GYM_DATA", ""), "ModelNet10", "ModelNet10.zip")
    if path.is_file():
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.endswith(".off") and "/._" not in name]
            start_time = time.process_time()
            for name in names:
                render_view_grid(*parse_off(archive.read(name), name))
            rate = len(names) / (time.process_time() - start_time)
        yield Measurement(f"ModelNet10 meshes unzipped, parsed and rendered ({len(names):,})", rate)
