"""Files that no source reads: those that hold no data, and formats that are not supported."""

from shardwright import storage
from shardwright.errors import SourceError, some
from shardwright.sources.base import reading
from shardwright.sources.listing import Kind

COMPRESSED = "compressed file"
_DOCUMENTS = ".md .rst .txt .json .xml .yaml .yml .toml .html .pdf .py .ipynb .sh .log .pbtxt"
_AS_PARQUET = "Save it as Parquet or CSV, and convert that."
_FROM_PYTHON = (
    "Read its bytes with your own function, by --format files --map prep.py:fn. Or load it in "
    "Python, and give the arrays or the table to shardwright.convert."
)
_FORMATS = {
    "Excel or OpenDocument spreadsheet": (".xlsx .xlsm .xlsb .xls .ods", _AS_PARQUET),
    "Lance": (".lance", _AS_PARQUET),
    "database file": (".db .sqlite .sqlite3 .duckdb .mdb", _AS_PARQUET),
    "R, SAS, SPSS, Stata or Weka file": (".rds .rda .rdata .sas7bdat .sav .dta .arff", _AS_PARQUET),
    "pickle": (".pkl .pickle .joblib", _FROM_PYTHON),
    "PyTorch or safetensors file": (".pt .pth .safetensors", _FROM_PYTHON),
    "DICOM or NIfTI": (".dcm .nii", _FROM_PYTHON),
    "video, or sound other than WAV, FLAC, Ogg and MP3": (
        ".aac .aif .aiff .wma .m4a .mp4 .avi .mov .mkv .webm",
        _FROM_PYTHON,
    ),
    "archive": (".zip .tar .tgz .tbz2 .txz .7z .rar .zipx", "Unpack it, and convert the folder."),
    COMPRESSED: (".gz .gzip .bz2 .xz .zst .lz4 .lzma", "Decompress it, and convert that."),
}
_NAMES = {suffix: name for name, (suffixes, _) in _FORMATS.items() for suffix in suffixes.split()}
_READ = "Parquet, Arrow, CSV, JSON Lines, Avro, ORC, Delta, Iceberg, "
_READ += "NumPy, HDF5, Zarr, WebDataset, TFRecord, images, sound, COCO, Pascal VOC and YOLO"


def is_document(ending: str) -> bool:
    """Such a file tells about the data. Annotations are found among them by their content."""
    return ending.removesuffix(".gz") in _DOCUMENTS.split()


def unsupported_name(ending: str) -> str | None:
    """What a file with an ending such as `.pkl.gz` is, unless a source claims it."""
    return next(filter(None, (_NAMES.get(f".{part}") for part in ending.split("."))), None)


def refusal(kinds: dict[str, Kind]) -> SourceError:
    """For a listing in which no source finds anything to read."""
    for ending, kind in sorted(kinds.items(), key=lambda item: -item[1].files):
        if name := unsupported_name(ending):
            file = kind.sample[0].file.path
            message = f"{file} is in a format that is not supported ({name}).\n{_FORMATS[name][1]}"
            return SourceError(message, {"file": file})
    first = max(kinds.values(), key=lambda kind: kind.files).sample[0]
    with reading(first.name, "a file"), storage.open_input(first.file.path) as stream:
        head = stream.read(4096).lstrip()
    if first.name.lower().endswith((".md", ".rst", ".html", ".pdf", ".py", ".yaml", ".yml")):
        advice = "They hold no data. Check the path."
    elif head.startswith((b"{", b"[", b"<")):
        advice = (
            "Of JSON and XML, only JSON Lines, COCO and Pascal VOC are supported. If each file is "
            "one record on one line, add --format jsonl. Rewrite a list of records with: "
            "jq -c '.[]' FILE > records.jsonl"
        )
    elif head.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        advice = "If these are Arrow files, name them, and add --format arrow."
    elif head.startswith(b"\x89HDF") or b"MATLAB 7.3" in head[:16]:
        advice = "If these are HDF5 files, name them, and add --format arrays."
    elif b"\0" not in head and b"\n" in head:
        advice = "If these are tables of delimited text, name them, and add --format csv."
    else:
        advice = f"Their format is not supported; these are: {_READ}."
    names = some(kind.sample[0].name for kind in kinds.values())
    return SourceError(
        f"cannot tell what kind of source this is from its files ({names}).\n{advice}"
    )
