"""An archive of images against the folder that came out of it."""

import shutil
from pathlib import Path

from benchmarks import inputs
from benchmarks.bench import Bench, Case, Contenders, Make


def _packed(make: Make) -> Case:
    def contenders(bench: Bench) -> Contenders:
        sources = {"folder": (folder := bench.source(make))}
        for suffix, format in (("zip", "zip"), ("tar", "tar"), ("tar.gz", "gztar")):
            sources[suffix] = Path(f"{folder}.{suffix}")
            if not sources[suffix].exists():
                made = shutil.make_archive(str(bench.folder / "unfinished"), format, folder)
                Path(made).rename(sources[suffix])
        return {label: bench.convert(source) for label, source in sources.items()}

    return contenders


CASES = {"zip-of-jpegs": _packed(inputs.jpegs), "zip-of-small-pngs": _packed(inputs.small_pngs)}
