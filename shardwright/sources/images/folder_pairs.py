"""Files that are the masks, partners or lists of a folder's images, told from samples of names."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from shardwright.errors import SourceError, some
from shardwright.schemas.split_names import split_of, split_words

Samples = Mapping[str, Sequence[str]]
"""By folder, the names of its first files. Partners sort alike, so their samples match."""

IMAGES = re.compile(r"(jpeg|png)?(images?|imgs?)(_\d)?|leftimg8bit|inputs?", re.IGNORECASE)
_TARGETS = re.compile(
    r"(?!(no|non|with|without)[ _-])([\w-]+[ _-]|train|val|test)?"
    r"(masks|labels|annot(ations?)?|gt|gtfine|ground.?truths?|segmentation\w*|trimaps|targets)",
    re.IGNORECASE,
)
_MAYBE_TARGETS = re.compile(r"mask|label|target|segs?", re.IGNORECASE)
"""These also name real classes."""
_SIDES = re.compile(
    r"low|high|[lh][rq]|noisy|clean|blur(ry|red)?|sharp|hazy|clear|left|right|before|after"
    r"|rgb|depth|source|target",
    re.IGNORECASE,
)
_ENDING = re.compile(r"[_.-](mask|label|gt|seg[a-z]*)(_?\d)?$", re.IGNORECASE)
_BOX_FOLDER = re.compile(r"(^|/)(labels|label_\d)(/|$)", re.IGNORECASE)
_LISTS = (".txt", ".lst", ".list", ".csv", ".tsv", ".json", ".mat")
_MOST_VIEWS = 8
"""Each class may well have its front.jpg and back.jpg."""


def is_mask(name: str) -> bool:
    """By its folder, or by the end of its stem."""
    *folders, base = name.split("/")
    is_named = any(_TARGETS.fullmatch(one) or one.lower() == "mask" for one in folders[-2:])
    return is_named or bool(_ENDING.search(base.rpartition(".")[0]))


def without_mask_ending(stem: str) -> str:
    return _ENDING.sub("", stem)


def refuse_masks(samples: Samples, remedy: str, within_folders: bool = True) -> None:
    if found := _mask_folder(samples) or (_mask_file(samples) if within_folders else None):
        problem = f"{found[0]} seems to hold the masks or labels of {found[1]}"
    elif found := _twins(samples):
        problem = f"{found[0]} and {found[1]} hold files of the same names, which may be pairs"
    else:
        return
    raise SourceError(
        f"{problem}, and not records of their own; nothing was published.\n{remedy} "
        "If each file is a record after all, and any folders are classes, give the source as "
        "label=FOLDER."
    )


def refuse_boxes(others: Samples, images: Samples) -> None:
    boxes = {
        _stem(name): f"{folder}/{name}"
        for folder in filter(_BOX_FOLDER.search, others)
        for name in others[folder]
        if name.lower().endswith(".txt")
    }
    for image in _paths(images) if boxes else ():
        if found := boxes.get(_stem(image)):
            raise SourceError(
                f"{found} seems to hold the boxes of {image}, in a format such as KITTI's, which "
                "is not supported yet; nothing was published.\nExport the boxes as COCO, Pascal "
                "VOC or YOLO. If they are YOLO's, add --format yolo. For the images without them, "
                "give only the images' folder."
            )


def refuse_split_lists(others: Samples) -> None:
    """For images whose own names tell of no split."""
    lists = {
        path: words
        for path in _paths(others)
        if path.lower().endswith(_LISTS) and (words := split_words(path.rpartition("/")[2]))
    }
    is_plain = any(
        re.search("split|partition|list", stem.lower()) or split_of(stem) not in (None, "train")
        for stem in map(_stem, lists)
    )
    if is_plain or len(set().union(*lists.values())) > 1:
        raise SourceError(
            f"{some(lists)} may divide the files into splits, but only one .txt for each split is "
            "read, whose every line is the path of one file of that split alone; nothing was "
            "published.\nFor those splits, write each file's path and label in a "
            "train.csv and a test.csv, and convert these. To take all the files as one set, "
            "give the source as train=FOLDER."
        )


def _mask_folder(samples: Samples) -> tuple[str, str] | None:
    paths = [folder.split("/") for folder in samples]
    names = {name for path in paths for name in path}
    images, targets = set(filter(IMAGES.fullmatch, names)), set(filter(_TARGETS.fullmatch, names))
    doubtful = set(filter(_MAYBE_TARGETS.fullmatch, names))
    targets |= doubtful if images else set()

    def parents(wanted: Collection[str]) -> set[str]:
        return {"/".join(p[:i]) for p in paths for i, name in enumerate(p) if name in wanted}

    beside = parents(images)
    if beside & parents(targets):
        return f"{min(targets)}/", f"{min(images)}/"
    if targets:
        return _partner(targets, samples)
    if images:
        # Such as depth/ beside images/.
        others = {p[i] for p in paths for i in range(len(p)) if "/".join(p[:i]) in beside}
        others = {name for name in others - images if not split_of(name)}
        return _partner(others, samples) or _partner(others, samples, by_number=True)
    # mask/ is a class beside no_mask/, or where every class counts its files from 1.
    doubtful = {one for one in doubtful if sum(one.lower() in name.lower() for name in names) == 1}
    if doubtful and all(_stem(path).isdigit() for path in _paths(samples)):
        is_alike = len({path.rpartition(".")[2] for path in _paths(samples)}) == 1
        doubtful -= {one for one in doubtful if is_alike and one.lower() in ("mask", "target")}
    return _partner(doubtful, samples)


def _partner(
    targets: set[str], samples: Samples, by_number: bool = False
) -> tuple[str, str] | None:
    """A folder elsewhere, if most of the targets are named after files there."""
    masks, others = dict[str, str](), dict[str, str]()
    for folder, names in samples.items() if targets else ():
        found = others if targets.isdisjoint(folder.split("/")) else masks
        for name in names:
            number = re.search(r"\d+", name) if by_number else None
            found[number[0] if number else _stem(name)] = f"{folder or '.'}/"
    shared = masks.keys() & others.keys()
    is_most = 2 * len(shared) > min(len(masks), len(others))
    return (masks[min(shared)], others[min(shared)]) if is_most else None


def _mask_file(samples: Samples) -> tuple[str, str] | None:
    """a_mask.png beside a.jpg."""
    for folder, names in samples.items():
        masks = [name for name in names if _ENDING.search(name.rpartition(".")[0])]
        plain = {_stem(name): name for name in names if name not in masks} if masks else {}
        for mask in masks:
            if image := plain.get(_stem(mask)):
                return f"{folder}/{mask}".lstrip("/"), image
    return None


def _twins(samples: Samples) -> tuple[str, str] | None:
    """Classes share names that count, as 1.jpg does, so those need folders such as low and high."""
    seen: dict[tuple[object, ...], str] = {}
    # low, medium and high are classes.
    places = [folder.rpartition("/") for folder in samples]
    of_classes = {parent for parent, _, own in places if not _SIDES.fullmatch(own)}
    for (parent, _, _), (folder, names) in zip(places, samples.items(), strict=True):
        if parent not in of_classes or len({re.sub(r"\d+", "", n) for n in names}) > _MOST_VIEWS:
            other = seen.setdefault((parent, *map(_stem, names)), folder)
            if other != folder:
                return f"{other}/", f"{folder}/"
    return None


def _paths(samples: Samples) -> Iterator[str]:
    return (f"{folder}/{name}".lstrip("/") for folder in samples for name in samples[folder])


def _stem(name: str) -> str:
    return _ENDING.sub("", name.rpartition("/")[2].rpartition(".")[0])
