from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Upload(_message.Message):
    __slots__ = ("metric", "fingerprint", "epoch", "id", "count", "payload")
    METRIC_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    metric: str
    fingerprint: bytes
    epoch: int
    id: bytes
    count: int
    payload: bytes
    def __init__(self, metric: _Optional[str] = ..., fingerprint: _Optional[bytes] = ..., epoch: _Optional[int] = ..., id: _Optional[bytes] = ..., count: _Optional[int] = ..., payload: _Optional[bytes] = ...) -> None: ...

class Receipt(_message.Message):
    __slots__ = ("id", "status", "detail")
    class Status(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        STATUS_UNSPECIFIED: _ClassVar[Receipt.Status]
        ACCEPTED: _ClassVar[Receipt.Status]
        DUPLICATE: _ClassVar[Receipt.Status]
        TOO_EARLY: _ClassVar[Receipt.Status]
        RETRY_LATER: _ClassVar[Receipt.Status]
        UNKNOWN_METRIC: _ClassVar[Receipt.Status]
        WRONG_FINGERPRINT: _ClassVar[Receipt.Status]
        EPOCH_CLOSED: _ClassVar[Receipt.Status]
        RETIRED_METRIC: _ClassVar[Receipt.Status]
        MALFORMED: _ClassVar[Receipt.Status]
        BATCH_FORBIDDEN: _ClassVar[Receipt.Status]
    STATUS_UNSPECIFIED: Receipt.Status
    ACCEPTED: Receipt.Status
    DUPLICATE: Receipt.Status
    TOO_EARLY: Receipt.Status
    RETRY_LATER: Receipt.Status
    UNKNOWN_METRIC: Receipt.Status
    WRONG_FINGERPRINT: Receipt.Status
    EPOCH_CLOSED: Receipt.Status
    RETIRED_METRIC: Receipt.Status
    MALFORMED: Receipt.Status
    BATCH_FORBIDDEN: Receipt.Status
    ID_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    id: bytes
    status: Receipt.Status
    detail: str
    def __init__(self, id: _Optional[bytes] = ..., status: _Optional[_Union[Receipt.Status, str]] = ..., detail: _Optional[str] = ...) -> None: ...
