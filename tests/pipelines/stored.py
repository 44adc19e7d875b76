"""Reading integers from shards with protobuf, which is far quicker to start than tf.data."""

import struct
from pathlib import Path

from tensorflow.core.example.example_pb2 import Example

import shardwright as sw


def stored(out, name, split="train"):
    values = []
    for data in (Path(path).read_bytes() for path in sw.files(out, split)):
        at = 0
        while at < len(data):
            (size,) = struct.unpack_from("<Q", data, at)
            record = Example.FromString(data[at + 12 : at + 12 + size])
            values += record.features.feature[name].int64_list.value
            at += size + 16
    return values
