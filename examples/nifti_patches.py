"""NIfTI volumes, which only nibabel reads, cut into patches. Empty patches are left out."""

import gzip
import itertools
import tempfile
from pathlib import Path

import nibabel
import numpy as np

import shardwright as sw

SIDE = 8


def patches(file):
    image = nibabel.Nifti1Image.from_bytes(gzip.decompress(file["bytes"]))
    volume = image.get_fdata(dtype=np.float32)
    # Zeros complete the patches at the far edges.
    volume = np.pad(volume, [(0, -size % SIDE) for size in volume.shape])
    for corner in itertools.product(*(range(0, size, SIDE) for size in volume.shape)):
        patch = volume[tuple(slice(start, start + SIDE) for start in corner)]
        if patch.any():
            yield {"scan": file["path"], "corner": np.array(corner), "patch": patch}


rng = np.random.default_rng(0)
volumes = {
    "a.nii.gz": rng.integers(1, 1000, (16, 16, 8), np.int16),
    "b.nii.gz": rng.integers(1, 1000, (8, 20, 8), np.int16),
    "blank.nii.gz": np.zeros((8, 8, 8), np.int16),
}

with tempfile.TemporaryDirectory() as folder:
    scans, out = Path(folder, "scans"), Path(folder, "out")
    scans.mkdir()
    for name, volume in volumes.items():
        nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), scans / name)

    result = sw.convert(scans, out, format="files", map=patches)

    print(f"{result.read} scans made {result.records} patches: {result.features}")
    assert (result.records, result.dropped) == (4 + 3, 1)
    for record in sw.load(out).as_numpy_iterator():
        x, y, z = record["corner"]
        whole = np.pad(volumes[Path(record["scan"].decode()).name], (0, SIDE))
        assert np.array_equal(record["patch"], whole[x : x + SIDE, y : y + SIDE, z : z + SIDE])
