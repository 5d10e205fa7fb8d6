"""Envelopes and replies as the content of Flower messages."""

from flwr.app import ConfigRecord, Message, RecordDict

MESSAGE_TYPE = "query"
NAME_ACTION = "name"
NAME_MESSAGE_TYPE = f"{MESSAGE_TYPE}.{NAME_ACTION}"
"""This asks a stock SuperNode which site it is."""

_RECORD = "fedgrove"
_KEY = "payload"


def as_content(payload: bytes) -> RecordDict:
    return RecordDict({_RECORD: ConfigRecord({_KEY: payload})})


def payload_of(message: Message) -> bytes:
    payload = message.content.config_records[_RECORD][_KEY]
    if not isinstance(payload, bytes):
        raise ValueError("the message does not hold a fedgrove payload")
    return payload
