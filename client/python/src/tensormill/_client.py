"""The blocking client."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from tensormill._base_client import (
    BaseClient,
    Pending,
    Result,
    as_network_result,
    as_reply,
    as_resident,
    latest,
    one_step,
)
from tensormill._deadline import NO_DEADLINE, Deadline, complete
from tensormill._errors import (
    InvalidArgumentError,
    StaleError,
)
from tensormill._networks import (
    NetworkCall,
    NetworkInputs,
    NetworkOut,
    network_call,
)
from tensormill._operands import (
    Array,
    Destination,
    Operand,
    Resident,
    SupportsDLPack,
)
from tensormill._pipeline_file import FileOptions, FreeAxes
from tensormill._request import Inputs, Outputs, Request
from tensormill._results import (
    Detections,
    Images,
    Regions,
    ReloadReport,
    Reply,
    ResidentInfo,
    SegmentInfo,
    Selection,
    ServerInfo,
    TensorType,
)
from tensormill._transfer import BoundRequest, Outcome

T = TypeVar("T")


def _is_plain_resident(operand: Any) -> bool:
    return type(operand) is Resident and operand.origin is None


class Client(BaseClient[Result, Selection, Detections, Images, Regions]):
    """A blocking client. Any number of threads may share one, and other processes may be sent it.

    A call that a lost connection interrupts is sent once more, unless it might have changed a
    resident tensor.
    """

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Lets go of connections and spare memory. Arrays stay valid."""
        self._dispatcher.close()

    def _do(self, work: Callable[..., Pending[T]], *arguments: Any) -> T:
        return complete(work(Deadline(self._options.timeout), *arguments))

    def _run(self, what: Any, inputs: Any, outs: Any, key: str = "") -> Outcome:
        """Runs an op, which is bytes, a `Request`, a pipeline or a network."""
        timeout = self._options.timeout
        deadline = NO_DEADLINE if timeout == math.inf else Deadline(timeout)
        try:
            if type(what) is bytes:
                request: BoundRequest = (one_step(what, len(inputs), len(outs)), inputs, outs)
                for x in (*inputs, *outs):
                    if x is not None and type(x) is not np.ndarray and not _is_plain_resident(x):
                        request = complete(self._bind_op(deadline, what, inputs, outs))
                        break
                outcome = self._dispatcher.run_blocking(deadline, request, self._encoded_options)
            else:
                attempts = 0
                while True:
                    bound = None
                    try:
                        if type(what) is NetworkCall:
                            bound = complete(self._bind_network(deadline, what, inputs, outs))
                        else:
                            bound = complete(self._bind(deadline, what, inputs, outs, key))
                        options = self._encoded_options
                        outcome = self._dispatcher.run_blocking(deadline, bound, options)
                        break
                    except (StaleError, InvalidArgumentError) as error:
                        attempts += 1
                        if not self._may_bind_anew(what, error, attempts, bound is not None):
                            raise
        except BaseException:
            latest.set(None)
            raise
        latest.set(outcome[1])
        return outcome

    def _one(self, op: bytes, operands: Sequence[Any], out: Destination) -> Result:
        return self._run(op, operands, (out,))[0][0]

    def _several(
        self, kind: Callable[..., T], op: bytes, operands: Sequence[Any], out: Sequence[Any]
    ) -> T:
        return kind(*self._run(op, operands, out)[0])

    def run(
        self,
        request: Request | str,
        inputs: Inputs = (),
        *,
        out: Outputs | None = None,
        state_key: str = "",
    ) -> Reply:
        """Runs a `Request`, or the server's pipeline or network of this name.

        inputs: a dict by name, or a list in order. A pipeline gives Python numbers and lists the
            dtype that it declares.
        out: where outputs go, by name.
        state_key: gives the call its own copy of the state. Each resident tensor NAME that the
            request or the pipeline's file names becomes NAME@KEY.
        """
        return as_reply(self._run(request, inputs, out, state_key))

    def model(
        self,
        name: str,
        inputs: NetworkInputs,
        *,
        outputs: str | Sequence[str] | None = None,
        max_size: int = 0,
        out: NetworkOut = None,
    ) -> Result:
        """Runs the server's network of this name. Gives its output, or a `Reply` if it has several.

        inputs: one tensor, a list in the network's order, or a dict by its inputs' names. Python
            numbers and lists take the dtype that the network declares.
        outputs: the name of the output to give, or a list of names, which always gives a `Reply`.
        max_size: pads each size that only the run can tell to this, with zeros, and refuses a
            larger one. The real sizes are then one more result, called "sizes".
        out: where the result goes. For several, a tuple with an entry for each, or a dict by name.
        """
        call, operands = network_call(name, inputs, outputs, max_size)
        return as_network_result(self._run(call, operands, out), outputs)

    def plan(
        self, request: Request | str, inputs: Inputs = (), *, state_key: str = ""
    ) -> list[TensorType]:
        """Checks what `run` would run and gives its outputs' types, but sends no elements.

        For a network it goes by what the file declares. Sizes that only a run can tell are -1.
        """
        return self._do(self._plan, request, inputs, state_key)

    def save_pipeline(
        self,
        path: str | os.PathLike[str],
        request: Request,
        inputs: Inputs = (),
        *,
        free_axes: FreeAxes | None = None,
        description: str = "",
        state_key: str = "",
    ) -> None:
        """Writes `request` as a pipeline file, NAME.txtpb. The server plans it, and runs nothing.

        inputs: examples, as for `run`. Each gives its input a dtype and a shape. Python numbers and
            lists, numpy's scalars and a `Resident` also become the input's default.
        free_axes: by an input's name, the axes that may have any size.
        state_key: whose resident tensors serve as examples. It is not saved.
        """
        options = FileOptions(free_axes or {}, description, state_key)
        self._do(self._save_pipeline, path, request, inputs, options)

    def put_resident(self, resident: Resident | str, value: Operand) -> ResidentInfo:
        """Creates or replaces a resident tensor."""
        return cast(ResidentInfo, self._one(b"", (value,), as_resident(resident)))

    def get_resident(
        self, resident: Resident | str, *, out: Array | SupportsDLPack | None = None
    ) -> Result:
        """A copy of a resident tensor."""
        return self._one(b"", (as_resident(resident),), out)

    def list_residents(self, prefix: str = "") -> list[ResidentInfo]:
        """The resident tensors whose names start with `prefix`, sorted by name."""
        return self._do(self._list_residents, prefix)

    def delete_resident(self, resident: Resident | str) -> None:
        """Raises NotFoundError if there is none, and heeds a `Resident`'s `if_version`."""
        self._do(self._delete_resident, resident)

    def stat_segments(self, *names: str) -> dict[str, SegmentInfo]:
        """How the server sees up to 256 named segments. Missing ones are left out."""
        return self._do(self._stat_segments, names)

    def info(self) -> ServerInfo:
        return self._do(self._info)

    def reload(self, *, timeout: float = math.inf) -> ReloadReport:
        """Has the server read --models again. A broken file raises nothing: it is in `errors`.

        timeout: stands in for the client's, since a network can take minutes to load.
        """
        return self.with_options(timeout=timeout)._do(self._reload)

    def is_serving(self) -> bool:
        """Whether the server can be reached and says that it is healthy."""
        return self._do(self._is_serving)
