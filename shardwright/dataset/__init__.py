"""A published data set: its manifest, loading it, and the proof of its shards."""
