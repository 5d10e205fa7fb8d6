"""The fixed 64-bit hash behind folds and keys. Changing it would move every row's fold.

The state starts at 0. Each 64-bit word is added to it, and the sum goes through one step of
SplitMix64 (Steele, Lea and Flood, 2014). It is not a cryptographic hash.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from fedgrove_client.tables import spill
from fedgrove_shared.arrays import Floats, Words


def mix(words: Words) -> Words:
    """Give SplitMix64's first output for each word as its seed."""
    state: Words = words + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    state ^= state >> np.uint64(31)
    return state


def hash_text(texts: Any) -> Words:
    """Hash each text. Its words are its length in UTF-8, then its bytes, little-endian."""
    if isinstance(texts, pa.ChunkedArray):
        texts = texts.combine_chunks()
    texts = pa.array(texts, pa.large_string())
    _, offsets, content = texts.buffers()
    ends = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    padded = content[ends[0] : ends[-1]].to_pybytes() + bytes(8)
    ends = ends - ends[0]
    word_at = np.ndarray(len(padded) - 7, "<u8", padded, strides=1)
    rows = np.arange(len(texts))
    starts = ends[:-1]
    left = np.diff(ends)
    hashes = mix(left.astype(np.uint64))
    while (more := left > 0).any():
        rows = rows[more]
        starts = starts[more]
        left = left[more]
        beyond = (64 - 8 * np.minimum(left, 8)).astype(np.uint64)
        hashes[rows] = mix(hashes[rows] + (word_at[starts] << beyond >> beyond))
        starts = starts + 8
        left = left - 8
    return hashes


def hash_numbers(*blocks: Floats, precision: type[np.floating[Any]] = np.float64) -> Words:
    """Hash each row of the blocks side by side. Its words are its values at `precision`."""
    hashes = np.zeros(len(blocks[0]), np.uint64)
    for rows in spill.batches(len(hashes)):
        for block in blocks:
            with np.errstate(over="ignore"):
                rounded = block[rows].astype(precision, copy=False).astype(float, copy=False)
            # Equal numbers must have equal bits, so every NaN becomes one value and −0 becomes 0.
            for words in np.fmin(rounded + 0.0, np.inf).view(np.uint64).T:
                hashes[rows] = mix(hashes[rows] + words)
        spill.release()
    return hashes
