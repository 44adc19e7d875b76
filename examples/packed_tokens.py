"""Text to token ids, packed into records of one length, for training a language model."""

import functools
import random
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import shardwright as sw

LENGTH = 64
PAD, END = 0, 1


class Pack:
    """Each worker makes one, and so loads the tokenizer once."""

    def __init__(self, path):
        self.tokenizer = Tokenizer.from_file(path).compile()

    def __call__(self, batch):
        encoded = self.tokenizer.encode_batch(batch["text"].to_pylist())
        ids = np.concatenate([[*one.ids, END] for one in encoded]).astype(np.int32)
        # Nothing may wait for the next batch, which another worker may get. So the rest is padded.
        ids = np.pad(ids, (0, -len(ids) % LENGTH), constant_values=PAD)
        return {"ids": ids.reshape(-1, LENGTH)}


words = ["the", "a", "ship", "wright", "builds", "mends", "sails", "hull", "mast", "slowly", "café"]
rng = random.Random(0)
texts = [" ".join(rng.choices(words, k=rng.randint(3, 90))) for _ in range(300)]

# A tiny tokenizer, fitted to these texts: the commonest words, and letters to spell the others.
counts = Counter(word for text in texts for word in text.split())
letters = [start + letter for letter in sorted({*"".join(counts)}) for start in ("", "##")]
tokens = dict.fromkeys(["[PAD]", "[END]", "[UNK]", *letters, *dict(counts.most_common(6))])
tokenizer = Tokenizer(models.WordPiece({token: number for number, token in enumerate(tokens)}))
tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
tokenizer.decoder = decoders.WordPiece()

with tempfile.TemporaryDirectory() as folder:
    source, saved, out = (str(Path(folder, name)) for name in ("a.parquet", "bpe.json", "out"))
    pq.write_table(pa.table({"text": texts}), source)
    tokenizer.save(saved)

    result = sw.convert(source, out, map_batches=functools.partial(Pack, saved))

    print(f"{result.read} texts made {result.records} records: {result.features}")
    packed = next(iter(sw.load(out, batch_size=result.records, structure="ids"))).numpy()
    assert packed.shape == (result.records, LENGTH)
    decoded = tokenizer.compile().decode(packed[packed != PAD].tolist())
    assert decoded == " ".join(f"{text} [END]" for text in texts)
