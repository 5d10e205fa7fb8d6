"""Typed, immutable values that hold arrays, and their byte form on the wire."""

import hashlib
import json
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
    TypeAdapter,
    ValidationInfo,
)

_ALIGNMENT = 8
_MAX_EMPTY_SIZE = 2**24
_MAX_AXES = 8
_Dtype = Annotated[str, Field(pattern=r"^(\|[biu]1|[<>][iuf][248])$")]
_Shape = Annotated[tuple[NonNegativeInt, ...], Field(max_length=_MAX_AXES)]
_HEADER = TypeAdapter(tuple[str, list[tuple[_Dtype, _Shape]]])


def _fetch_array(value: object, info: ValidationInfo) -> NDArray[Any]:
    if isinstance(value, int) and info.context and 0 <= value < len(info.context):
        value = info.context[value]
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
        raise ValueError("expected an array of numbers")
    return value


def _fetch_floats(value: object, info: ValidationInfo) -> NDArray[Any]:
    return _fetch_array(value, info).astype(np.float64, copy=False)


def _set_array_aside(value: NDArray[Any], info: SerializationInfo[list[NDArray[Any]]]) -> int:
    info.context.append(value)
    return len(info.context) - 1


def _set_single_aside(value: NDArray[Any], info: SerializationInfo[list[NDArray[Any]]]) -> int:
    return _set_array_aside(value.astype(np.float32), info)


Array = Annotated[NDArray[Any], PlainValidator(_fetch_floats), PlainSerializer(_set_array_aside)]
"""This is a record's array field, which is float64 however it was sent. Its JSON form is a position
in a list of arrays kept beside it."""
CompactArray = Annotated[
    NDArray[Any], PlainValidator(_fetch_floats), PlainSerializer(_set_single_aside)
]
"""This is an `Array` that travels in single precision, to halve its bytes."""
RawArray = Annotated[NDArray[Any], PlainValidator(_fetch_array), PlainSerializer(_set_array_aside)]
"""This is an array that keeps its type. No handler is given one."""


def added_key(default: Any, **rules: Any) -> Any:
    """Return a field that is not written while it has its default.

    So a value stored before the field existed keeps its bytes, and with them its digest.
    """
    return Field(default=default, exclude_if=lambda value: value == default, **rules)


class Schema(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Copy without the cached properties, which pydantic would carry over however stale."""
        copy = super().model_copy(update=update, deep=deep)
        for name in self.__dict__.keys() - type(self).model_fields.keys():
            del copy.__dict__[name]
        return copy

    def pack(self) -> "Packed":
        arrays: list[NDArray[Any]] = []
        fields = self.model_dump_json(context=arrays)
        packed = Packed(fields=fields, arrays=tuple(arrays))
        packed._unpacked[type(self)] = self  # so that whoever packed it need not parse it
        return packed

    def to_bytes(self) -> bytes:
        """Return one line of JSON, then each array's raw bytes."""
        packed = self.pack()
        layouts = [(array.dtype.str, array.shape) for array in packed.arrays]
        header = json.dumps([packed.fields, layouts]).encode() + b"\n"
        parts = [header, *(array.tobytes() for array in packed.arrays)]
        return b"".join(part.ljust(_aligned(len(part))) for part in parts)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Whatever the bytes, only ValueError is raised, and no array is larger than they are."""
        header_length = data.index(b"\n") + 1
        fields, layouts = _HEADER.validate_json(data[:header_length])
        arrays = []
        offset = _aligned(header_length)
        for dtype, shape in layouts:
            # An axis of length 0 must not excuse a vast one.
            if math.prod(filter(None, shape)) > max(len(data), _MAX_EMPTY_SIZE):
                raise ValueError("an array is larger than its message")
            arrays.append(np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape))
            offset += _aligned(arrays[-1].nbytes)
        return cls.model_validate_json(fields, context=arrays)

    def digest(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()


R = TypeVar("R", bound=Schema)


class Packed(Schema):
    """This is a record whose type only the receiver knows, such as one method's parameters."""

    fields: str
    arrays: tuple[RawArray, ...]

    def unpack(self, schema_type: type[R]) -> R:
        if schema_type not in self._unpacked:
            self._unpacked[schema_type] = schema_type.model_validate_json(
                self.fields, context=self.arrays
            )
        unpacked: R = self._unpacked[schema_type]
        return unpacked

    def digest(self) -> str:
        return self._digest

    @cached_property
    def _digest(self) -> str:
        return super().digest()

    @cached_property
    def _unpacked(self) -> dict[type, Any]:
        return {}


def _aligned(length: int) -> int:
    return length + -length % _ALIGNMENT
