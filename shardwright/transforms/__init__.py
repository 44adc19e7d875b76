"""Shardwright's Beam transforms."""

from shardwright.transforms.verify_dataset import VerifyDataset
from shardwright.transforms.write_dataset import WriteDataset

__all__ = ["VerifyDataset", "WriteDataset"]
