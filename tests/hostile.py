"""What a coordinator with altered software can make of an honest message."""

import json

import numpy as np

from fedgrove_shared.schema import Packed


def shuffled(array, random):
    return random.permuted(array, axis=-1) if array.ndim else array


def retyped(array, random):
    """As another type of number. An integer may be the least, whose absolute value overflows."""
    kind = random.choice(["<i8", "<i2", "|u1", "|b1", "<f4", "<f2", ">f8"])
    with np.errstate(all="ignore"):
        changed = array.astype(kind)
    if kind == "<i8" and random.random() < 0.5:
        changed[random.random(array.shape) < 0.5] = -(2**63)
    return changed


def reshaped(array, random):
    ways = [
        lambda: array[None],
        lambda: array[..., None],
        lambda: np.atleast_1d(array)[..., :1],
        lambda: np.atleast_1d(array)[1:],
        lambda: np.ravel(array),
        lambda: np.transpose(array),
    ]
    return ways[random.integers(len(ways))]()


def rescaled(array, random):
    size = random.choice([0, 1e-8, 1, 1e3, 1e8])
    values = array.clip(-9, 9) if random.random() < 0.5 else random.uniform(-9, 9, array.shape)
    return size * values


def not_finite(array, random):
    return np.where(random.random(array.shape) < 0.5, random.choice([np.nan, np.inf]), array)


def each_array_changed(packed, random):
    """Every array in turn is shuffled, retyped, reshaped or spoilt, and the others are not."""
    for place, array in enumerate(packed.arrays):
        for change in (shuffled, retyped, reshaped, not_finite) if array.size else ():
            arrays = [*packed.arrays]
            arrays[place] = np.ascontiguousarray(change(array, random))
            yield Packed(fields=packed.fields, arrays=tuple(arrays))


def altered(packed, random):
    """The same message, with many of its arrays, lists and numbers changed at once."""
    rate = random.choice([0, 0.003, 0.1])

    def change(value):
        if isinstance(value, dict):
            if {"fields", "arrays"} == set(value):
                return {**value, "fields": json.dumps(change(json.loads(value["fields"])))}
            return {key: change(part) for key, part in value.items()}
        if isinstance(value, list):
            is_numbers = value and isinstance(value[0], float)
            if is_numbers and random.random() < rate / 5:
                return random.permutation(value).tolist()
            return [change(part) for part in value]
        if isinstance(value, bool):
            return value ^ (random.random() < 0.05)
        if isinstance(value, float) and random.random() < rate:
            return value * float(random.choice([0, -1, 1e-6, 30, 1e6, 1e300]))
        return value

    def twist(array):
        way = random.choice([None, rescaled, shuffled], p=[0.6, 0.3, 0.1])
        return np.asarray(way(array, random)) if way else array

    fields = json.dumps(change(json.loads(packed.fields)))
    return Packed(fields=fields, arrays=tuple(map(twist, packed.arrays)))
