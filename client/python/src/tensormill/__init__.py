"""The client of Tensormill, a gRPC service that reduces, scatters and reorders tensors."""

from tensormill._access import Tls
from tensormill._async_client import AsyncClient
from tensormill._base_client import last_execution
from tensormill._client import Client
from tensormill._errors import (
    AbortedError,
    DataLossError,
    DeadlineExceededError,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
    TensormillError,
    UnauthenticatedError,
    UnavailableError,
    UnimplementedError,
)
from tensormill._operands import Fill, Resident, SharedView
from tensormill._request import Request
from tensormill._results import (
    Detections,
    Device,
    Execution,
    Images,
    ModelError,
    Network,
    NetworkRun,
    Pipeline,
    PipelineInput,
    Regions,
    ReloadReport,
    Reply,
    ResidentInfo,
    SegmentInfo,
    Selection,
    ServerInfo,
    Store,
    TensorType,
)
from tensormill._segments import is_shared
from tensormill._value import Value

__version__ = "0.1.0"

__all__ = [
    "AbortedError",
    "AsyncClient",
    "Client",
    "DataLossError",
    "DeadlineExceededError",
    "Detections",
    "Device",
    "Execution",
    "FailedPreconditionError",
    "Fill",
    "Images",
    "InternalError",
    "InvalidArgumentError",
    "ModelError",
    "Network",
    "NetworkRun",
    "NotFoundError",
    "PermissionDeniedError",
    "Pipeline",
    "PipelineInput",
    "Regions",
    "ReloadReport",
    "Reply",
    "Request",
    "Resident",
    "ResidentInfo",
    "ResourceExhaustedError",
    "SegmentInfo",
    "Selection",
    "ServerInfo",
    "SharedView",
    "Store",
    "TensorType",
    "TensormillError",
    "Tls",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "Value",
    "is_shared",
    "last_execution",
]
