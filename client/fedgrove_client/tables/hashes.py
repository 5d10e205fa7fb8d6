"""The fixed 64-bit hash behind folds and keys. Changing it would move every row's fold.

The state starts at 0. Each 64-bit word is added to it, and the sum goes through one step of
SplitMix64 (Steele, Lea and Flood, 2014). It is not a cryptographic hash, and a collision is easy to
make. So equal hashes only say which rows to compare, and never that they are the same.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fedgrove_client.tables import spill
from fedgrove_shared.arrays import Floats, Ints, Words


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
            for words in as_words(rounded).T:
                hashes[rows] = mix(hashes[rows] + words)
        spill.release()
    return hashes


def as_words(numbers: Floats) -> Words:
    """Give equal numbers equal bits, so that every NaN is one word, and −0 is 0."""
    words: Words = np.fmin(numbers + 0.0, np.inf).view(np.uint64)
    return words


def tie_breaks(hashes: Words, blocks: Sequence[Floats]) -> Ints:
    """Rank by their exact values the rows that share a hash with a different row. Others get 0.

    Two rows of the blocks are then equal if they have the same hash and the same rank. Their order
    by hash and then by rank depends on no other row.
    """
    order = np.argsort(hashes)
    repeats = np.flatnonzero(np.diff(hashes[order]) == 0)
    earlier = order[repeats]
    later = order[repeats + 1]
    differs = np.zeros(len(later), bool)
    for block in blocks:
        for column in spill.columns(block):
            differs |= as_words(column[later]) != as_words(column[earlier])

    ranks = np.zeros(len(hashes), np.int64)
    if differs.any():
        colliding = np.isin(hashes, hashes[later[differs]])
        words = np.hstack([as_words(spill.take(block, colliding)) for block in blocks])
        ranks[colliding] = np.unique(words, axis=0, return_inverse=True)[1].ravel()
    return ranks


def copy_numbers(blocks: Sequence[Floats], *labels: Ints) -> Words:
    """Number the rows that are equal in the blocks and the labels: 0 for the first, and so on.

    Exact copies are interchangeable, so their order is immaterial and adding one moves no other.
    """
    hashes = hash_numbers(*blocks)
    keys = (*labels, tie_breaks(hashes, blocks), hashes)
    order = np.lexsort(keys)
    is_first = np.zeros(len(order), bool)
    for key in keys:
        is_first[1:] |= np.diff(key[order]) != 0
    places = np.arange(len(order))
    numbers = np.empty(len(order), np.uint64)
    numbers[order] = places - np.maximum.accumulate(np.where(is_first, places, 0))
    return numbers
