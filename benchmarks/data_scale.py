"""Measures the time and peak memory of loading a dataset of `--images` images, and one of ten times as many.

python benchmarks/data_scale.py [--images 20000] [--layouts folders table npz parquet]
"""

import argparse
import io
import os
import resource
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from subprocesses import get_peak_megabytes, run_in_subprocesses

from funnel.data.loader import load_dataset
from funnel.data.settings import DataSettings

IMAGE_SIZE = 64
LAYOUTS = ("folders", "table", "npz", "parquet")


def write_dataset(layout: str, image_count: int, directory: Path) -> Path:
    """Write random images in `layout` to `directory`, and return the path to load."""
    rng = np.random.default_rng(0)
    labels, image_shape = np.arange(image_count) % 10, (IMAGE_SIZE, IMAGE_SIZE, 3)
    directory.mkdir()
    if layout == "npz":
        images = rng.integers(256, size=(image_count, *image_shape), dtype=np.uint8)
        np.savez(directory / "data.npz", x=images, y=labels)
        return directory / "data.npz"

    def create_jpeg() -> bytes:
        buffer = io.BytesIO()
        Image.fromarray(rng.integers(256, size=image_shape, dtype=np.uint8)).save(buffer, "JPEG")
        return buffer.getvalue()

    if layout == "parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        images = [{"bytes": create_jpeg(), "path": ""} for _ in labels]
        pq.write_table(pa.table({"image": images, "label": labels}), directory / "train.parquet")
        return directory
    for index, label in enumerate(labels):
        (directory / str(label)).mkdir(exist_ok=True)
        (directory / f"{label}/{index}.jpg").write_bytes(create_jpeg())
    if layout == "table":
        rows = "".join(f"{label}/{index}.jpg,{label}\n" for index, label in enumerate(labels))
        (directory / "metadata.csv").write_text(f"file_name,label\n{rows}")
    return directory


def measure_load(source: Path, cache_directory: Path) -> tuple[float, float]:
    """Load `source`, and return the seconds that it took and this process's peak memory in MB."""
    os.environ["FUNNEL_CACHE"] = str(cache_directory)
    started_at = time.perf_counter()
    load_dataset(DataSettings(source=str(source)))
    return time.perf_counter() - started_at, get_peak_megabytes(resource.getrusage(resource.RUSAGE_SELF))


def measure_layout(layout: str, image_count: int) -> tuple[float, float, float]:
    """Return the seconds of the first load and of a cached one, and the first's peak memory in MB."""
    # Each call has a new process, because a process's peak memory never decreases.
    with TemporaryDirectory() as directory:
        (source,) = run_in_subprocesses(partial(write_dataset, layout, image_count, Path(directory, "source")))
        load = partial(measure_load, source, Path(directory, "cache"))
        first_seconds, peak_megabytes = run_in_subprocesses(load)[0]
        cached_seconds, _ = run_in_subprocesses(load)[0]
    return first_seconds, cached_seconds, peak_megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, default=20_000, help="the size of the smaller dataset")
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=LAYOUTS)
    args = parser.parse_args()
    print(f"{'layout':8} {'images':>9} {'pixels MB':>10} {'first s':>9} {'cached s':>9} {'peak MB':>9}")
    for layout in args.layouts:
        results = []
        for image_count in (args.images, 10 * args.images):
            results.append(result := measure_layout(layout, image_count))
            pixel_megabytes = image_count * 3 * IMAGE_SIZE**2 / 1e6
            cells = "{:9.2f} {:9.3f} {:9.0f}".format(*result)
            print(f"{layout:8} {image_count:9,} {pixel_megabytes:10,.0f} {cells}", flush=True)
        ratios = " ".join(f"{large / small:8.1f}x" for small, large in zip(*results, strict=True))
        print(f"{'':8} {'ratio':>9} {'10.0x':>10} {ratios}")


if __name__ == "__main__":
    main()
