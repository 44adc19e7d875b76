"""Windows of each user's clicks, which train a model to predict the next item."""

import tempfile
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa

import shardwright as sw

ITEMS, HISTORY = 12, 4

# Each user walks through the catalogue, forwards or backwards. The log is in no order.
rng = np.random.default_rng(0)
clicks = [
    {"user": user, "time": time, "item": (user // 2 + time * (-1) ** user) % ITEMS}
    for user in range(100)
    for time in range(rng.integers(2, 40))
]
rng.shuffle(clicks)

with tempfile.TemporaryDirectory() as folder:
    out = Path(folder, "out")
    result = sw.convert(
        pa.Table.from_pylist(clicks),
        out,
        group_by="user",
        order_by="time",
        last=30,
        window=HISTORY + 1,
        split="train=0.8,test=0.2",  # By user, so that the test users are unseen.
        shuffle=True,
        schema={"record": "example"},
    )
    print(f"{result.read} clicks made {result.records} windows.", *result.notes, sep="\n")

    def pairs(split):
        windows = sw.load(out, split, batch_size=64, structure="item")
        return windows.map(lambda items: (items[:, :-1], items[:, -1]))

    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            layers.Embedding(ITEMS, 8),
            layers.Flatten(),
            layers.Dense(32, "relu"),
            layers.Dense(ITEMS, "softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["acc"])
    model.fit(pairs("train"), epochs=3, shuffle=False, verbose=0)
    _, accuracy = model.evaluate(pairs("test"), verbose=0)

    # The last item alone would be right half of the time.
    print(f"The next item of unseen users is right in {accuracy:.0%} of their windows.")
    assert accuracy > 0.9
