"""Images with annotations, masks or tables, and folders of FLAC and text, as they are published."""

import csv
import io
import json
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import inputs
from benchmarks.bench import Make, conversion

_HEIGHT, _WIDTH, _CLASSES = 375, 500, [f"class{number}" for number in range(20)]
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def _photos(folder: Path, count: float) -> Iterator[tuple[str, bytes, list[list[int]]]]:
    """The stem and JPEG of each, and its objects: a class and four corners."""
    inputs._images(folder, 10, _HEIGHT, _WIDTH, ".jpg", varied=False)
    rng, photos = np.random.default_rng(0), []
    for path in sorted(folder.glob("*/*")):
        photos.append(path.read_bytes())
        path.unlink()
        path.parent.rmdir()
    low, high = [0, 0, 0, 250, 190], [len(_CLASSES), 240, 180, _WIDTH, _HEIGHT]
    for number in range(int(count)):
        objects = rng.integers(low, high, (rng.integers(1, 14), 5)).tolist()
        yield f"{number:06d}", photos[number % len(photos)], objects


def _save(path: Path, content: bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def _outline(left: int, top: int, right: int, bottom: int) -> Any:
    turn = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    shares = (1 + np.stack([np.cos(turn), np.sin(turn)], 1)) / 2
    return (shares * (right - left, bottom - top) + (left, top)).round(2)


def coco(folder: Path, scale: float) -> None:
    images, found = [], list[Any]()
    for stem, photo, objects in _photos(folder, 1000 * scale):
        _save(folder / f"train2017/{stem}.jpg", photo)
        size = {"height": _HEIGHT, "width": _WIDTH}
        images.append({"id": int(stem), "file_name": f"{stem}.jpg", **size})
        for kind, x, y, right, bottom in objects:
            found.append(
                {"id": len(found), "image_id": int(stem), "category_id": kind + 1, "iscrowd": 0}
                | {"bbox": [x, y, right - x, bottom - y], "area": (right - x) * (bottom - y) * 0.78}
                | {"segmentation": [_outline(x, y, right, bottom).ravel().tolist()]}
            )
    kinds = [{"id": number + 1, "name": name} for number, name in enumerate(_CLASSES)]
    whole = {"images": images, "annotations": found, "categories": kinds}
    _save(folder / "annotations/instances_train2017.json", json.dumps(whole))


def voc(folder: Path, scale: float) -> None:
    for stem, photo, objects in _photos(folder, 8000 * scale):
        text = f"<filename>{stem}.jpg</filename><size><width>{_WIDTH}</width>"
        text += f"<height>{_HEIGHT}</height><depth>3</depth></size>"
        for kind, *box in objects:
            corners = "".join(f"<{n}>{v}</{n}>" for n, v in zip(_CORNERS, box, strict=True))
            text += f"\n<object><name>{_CLASSES[kind]}</name><pose>Left</pose><truncated>0"
            text += f"</truncated><difficult>0</difficult><bndbox>{corners}</bndbox></object>"
        _save(folder / f"JPEGImages/{stem}.jpg", photo)
        _save(folder / f"Annotations/{stem}.xml", f"<annotation>{text}</annotation>")


def yolo(folder: Path, scale: float) -> None:
    for stem, photo, objects in _photos(folder, 8000 * scale):
        lines = (
            f"{kind} {(x + r) / 2 / _WIDTH:.6f} {(y + b) / 2 / _HEIGHT:.6f} "
            f"{(r - x) / _WIDTH:.6f} {(b - y) / _HEIGHT:.6f}\n"
            for kind, x, y, r, b in objects
        )
        _save(folder / f"images/train/{stem}.jpg", photo)
        _save(folder / f"labels/train/{stem}.txt", "".join(lines))
    _save(folder / "data.yaml", f"train: images/train\nnames: {_CLASSES}")


def masks(folder: Path, scale: float) -> None:
    import cv2

    for stem, photo, objects in _photos(folder, 5000 * scale):
        mask = np.zeros((_HEIGHT, _WIDTH), np.uint8)
        for kind, *box in objects:
            cv2.fillPoly(mask, [_outline(*box).astype("i4")], [kind])
        _save(folder / f"images/{stem}.jpg", photo)
        _save(folder / f"masks/{stem}.png", cv2.imencode(".png", mask)[1].tobytes())


def metadata(folder: Path, scale: float) -> None:
    lines = ["file_name,label"]
    for stem, photo, objects in _photos(folder, 10_000 * scale):
        _save(folder / f"{stem}.jpg", photo)
        lines.append(f"{stem}.jpg,{objects[0][0]}")
    _save(folder / "metadata.csv", "\n".join(lines))


def image_bytes(folder: Path, scale: float) -> None:
    """As Hugging Face publishes them, in row groups of 100."""
    rows = [
        {"image": {"bytes": photo, "path": f"{stem}.jpg"}, "label": objects[0][0]}
        for stem, photo, objects in _photos(folder, 10_000 * scale)
    ]
    for file in range(4):
        table = pa.Table.from_pylist(rows[file::4])
        pq.write_table(table, folder / f"train-{file:05d}.parquet", 100, use_dictionary=False)


def webdataset(folder: Path, scale: float) -> None:
    import webdataset

    with webdataset.ShardWriter(f"{folder}/shard-%04d.tar", 1250 * scale, verbose=0) as shards:
        for stem, photo, objects in _photos(folder, 10_000 * scale):
            shards.write({"__key__": stem, "jpg": photo, "cls": objects[0][0]})


def flacs(folder: Path, scale: float) -> None:
    """Of 2 to 8 seconds, at 16 kHz."""
    import soundfile

    rng, sounds = np.random.default_rng(0), []
    for length in rng.integers(32_000, 128_000, 48):
        samples = np.convolve(rng.normal(0, 300, length), np.hanning(12)).astype("i2")
        soundfile.write(sound := io.BytesIO(), samples, 16_000, format="FLAC")
        sounds.append(sound.getvalue())
    for file in range(int(4000 * scale)):
        _save(folder / f"class{file % 10}/{file:06d}.flac", sounds[file % len(sounds)])


def text_files(folder: Path, scale: float) -> None:
    texts = inputs._texts(np.random.default_rng(0), 5000)["text"].to_pylist()
    for file in range(int(100_000 * scale)):
        _save(folder / f"class{file % 10}/{file:06d}.txt", texts[file % len(texts)])


def _each(features: Callable[[Any], tuple[Any, ...]], items: Sequence[Any], out: Path) -> None:
    from benchmarks.peers import example, on_all_cores

    on_all_cores(lambda item: [example(*features(item))], items, out)


def _checked(data: bytes) -> tuple[list[bytes], int, int]:
    """With its width and height. A JPEG is decoded at an eighth of its size, which is fastest."""
    from PIL import Image

    size = (image := Image.open(io.BytesIO(data))).size
    image.draft("L", (1, 1))
    image.load()
    return [data], *size


def _detected(path: Path, kinds: list[int], boxes: Any, in_pixels: bool = True) -> tuple[Any, ...]:
    data, width, height = _checked(path.read_bytes())
    across, down = (width, height) if in_pixels else (1, 1)
    return (
        {"image/encoded": data, "image/filename": [path.name.encode()], "image/format": [b"jpeg"]}
        | {"image/object/class/text": [_CLASSES[kind].encode() for kind in kinds]},
        {"image/height": [height], "image/width": [width]}
        | {"image/object/class/label": [kind + 1 for kind in kinds]},
        {
            f"image/object/bbox/{name}": [box[at] / (down if at % 2 else across) for box in boxes]
            for at, name in enumerate(_CORNERS)
        },
    )


def from_coco(source: Path, out: Path) -> None:
    import cv2
    from pycocotools import mask

    whole = json.loads((source / "annotations/instances_train2017.json").read_bytes())
    by_image = defaultdict(list)
    for one in whole["annotations"]:
        by_image[one["image_id"]].append(one)

    def features(image: Any) -> tuple[Any, ...]:
        objects, size = by_image[image["id"]], (image["height"], image["width"])
        boxes = [(x, y, x + w, y + h) for x, y, w, h in (one["bbox"] for one in objects)]
        kinds = [one["category_id"] - 1 for one in objects]
        found = _detected(source / "train2017" / image["file_name"], kinds, boxes)
        drawn = (
            mask.decode(mask.merge(mask.frPyObjects(o["segmentation"], *size))) for o in objects
        )
        found[0]["image/object/mask"] = [cv2.imencode(".png", one)[1].tobytes() for one in drawn]
        found[1]["image/object/is_crowd"] = [one["iscrowd"] for one in objects]
        found[2]["image/object/area"] = [one["area"] for one in objects]
        return found

    _each(features, whole["images"], out)


def from_voc(source: Path, out: Path) -> None:
    def features(path: Path) -> tuple[Any, ...]:
        objects: list[Any] = ElementTree.fromstring(path.read_bytes()).findall("object")
        boxes = [[float(one.find("bndbox").findtext(n)) for n in _CORNERS] for one in objects]
        kinds = [_CLASSES.index(one.findtext("name")) for one in objects]
        found = _detected(source / f"JPEGImages/{path.stem}.jpg", kinds, boxes)
        found[0]["image/object/view"] = [one.findtext("pose").encode() for one in objects]
        for name in ("difficult", "truncated"):
            found[1][f"image/object/{name}"] = [int(one.findtext(name)) for one in objects]
        return found

    _each(features, sorted(source.glob("Annotations/*")), out)


def from_yolo(source: Path, out: Path) -> None:
    def features(path: Path) -> tuple[Any, ...]:
        lines = (source / f"labels/train/{path.stem}.txt").read_text().splitlines()
        rows = [list(map(float, line.split())) for line in lines]
        boxes = [(x - w / 2, y - h / 2, x + w / 2, y + h / 2) for _, x, y, w, h in rows]
        return _detected(path, [int(row[0]) for row in rows], boxes, in_pixels=False)

    _each(features, sorted(source.glob("images/train/*")), out)


def from_masks(source: Path, out: Path) -> None:
    def features(path: Path) -> tuple[Any, ...]:
        image, *size = _checked(path.read_bytes())
        mask, *its_size = _checked((source / f"masks/{path.stem}.png").read_bytes())
        if size != its_size:
            raise ValueError("a mask of another size")
        return ({"image": image, "mask": mask, "path": [path.name.encode()]},)

    _each(features, sorted(source.glob("images/*")), out)


def _labelled(name: str, data: bytes, label: Any) -> tuple[Any, ...]:
    return {"image": _checked(data)[0], "name": [name.encode()]}, {"label": [int(label)]}


def from_metadata(source: Path, out: Path) -> None:
    rows = list(csv.reader((source / "metadata.csv").read_text().splitlines()))[1:]
    _each(lambda row: _labelled(row[0], (source / row[0]).read_bytes(), row[1]), rows, out)


def from_image_bytes(source: Path, out: Path) -> None:
    from benchmarks import peers

    def encode(row: Any) -> bytes:
        return peers.example(*_labelled(row["image"]["path"], row["image"]["bytes"], row["label"]))

    peers._over_parquet(lambda batch: map(encode, batch.to_pylist()), source, out)


def from_webdataset(source: Path, out: Path) -> None:
    from benchmarks.peers import example, on_all_cores

    def encode(path: Path) -> Iterator[bytes]:
        with tarfile.open(path) as tar:
            members = ((one.name, tar.extractfile(one).read()) for one in tar)  # type: ignore[union-attr]
            for (_, label), (name, data) in zip(members, members, strict=True):
                yield example(*_labelled(name, data, label))

    on_all_cores(encode, sorted(source.iterdir()), out)


def from_flacs(source: Path, out: Path) -> None:
    import soundfile

    def features(path: Path) -> tuple[Any, ...]:
        samples = soundfile.read(path, dtype="int16")[0].tobytes()
        return {"audio": [samples], "path": [bytes(path)]}, {"label": [int(path.parent.name[-1])]}

    _each(features, sorted(source.glob("*/*")), out)


def from_text_files(source: Path, out: Path) -> None:
    def features(path: str) -> tuple[Any, ...]:
        with open(path, "rb", buffering=0) as file:
            return ({"file": [file.read()], "path": [path.encode()]},)

    _each(features, sorted(map(str, source.glob("*/*"))), out)


_PEERS: dict[Make, tuple[str, ...]] = {
    coco: ("Pillow, pycocotools and OpenCV",),
    voc: ("Pillow and ElementTree",),
    yolo: ("Pillow",),
    masks: ("Pillow",),
    metadata: ("Pillow",),
    image_bytes: ("pyarrow and Pillow",),
    webdataset: ("tarfile and Pillow",),
    flacs: ("soundfile",),
    text_files: ("protobuf", "--format", "files"),
}
CASES = {
    make.__name__.replace("_", "-"): conversion(
        make, {label: f"{__name__}:from_{make.__name__}"}, *flags
    )
    for make, (label, *flags) in _PEERS.items()
}
