"""qopt as an execution provider of ONNX Runtime."""

import os
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from qopt import _native
from qopt._errors import InvalidArgumentError
from qopt._report import Report

__all__ = ["library_path", "report", "session"]

_NAME = "qopt"
_SPINNING = "session.intra_op.allow_spinning"
# Each session's provider writes its report into a folder, which is removed with the session.
_folders = weakref.WeakKeyDictionary[Any, "tempfile.TemporaryDirectory[str]"]()


def library_path() -> str:
    """The path of libqopt_ort.so, for `onnxruntime.register_execution_provider_library`."""
    _native.compiler()  # So that the provider shares this copy of qopt, and PyTorch's threads.
    return str(_native.find("libqopt_ort"))


def _devices() -> list[Any]:
    import onnxruntime

    def registered() -> list[Any]:
        return [device for device in onnxruntime.get_ep_devices() if device.ep_name == _NAME]

    if not registered():
        onnxruntime.register_execution_provider_library(_NAME, library_path())
    return registered()[:1]


def session(
    model: str | os.PathLike[str] | bytes,
    options: Any = None,
    *,
    cpu: str | None = None,
    disable: str | Iterable[str] = (),
    strict: bool = False,
) -> Any:
    """An `onnxruntime.InferenceSession` in which qopt runs every node that it can.

    `options` is a new `onnxruntime.SessionOptions`, to which this adds the provider. With `strict`,
    a node that would be left to ONNX Runtime is an error. A failure in qopt is always one: the
    session never starts over on another provider.
    """
    import onnxruntime

    options = options or onnxruntime.SessionOptions()
    if options.has_providers():
        raise InvalidArgumentError("these SessionOptions have a provider already; pass new ones")
    try:
        options.get_session_config_entry(_SPINNING)
    except RuntimeError:  # Threads that spin between ONNX Runtime's nodes would hold qopt's cores.
        options.add_session_config_entry(_SPINNING, "0")
    folder = tempfile.TemporaryDirectory(prefix="qopt-")
    settings = {
        "cpu": cpu or "native",
        "disable": disable if isinstance(disable, str) else ",".join(disable),
        "report": os.path.join(folder.name, "report.json"),
        "strict": str(int(strict)),
        "threads": str(options.intra_op_num_threads),
    }
    try:
        options.add_provider_for_devices(_devices(), {k: v for k, v in settings.items() if v})
        created = onnxruntime.InferenceSession(model, options, enable_fallback=False)
    except BaseException:
        folder.cleanup()
        raise
    created.disable_fallback()
    _folders[created] = folder
    weakref.finalize(created, folder.cleanup)
    return created


def report(session: Any) -> Report:
    """The kernels of all the session's partitions, and the nodes that were left to ONNX Runtime."""
    if session not in _folders:
        raise InvalidArgumentError("the session was not made by qopt.onnxruntime.session")
    return Report(Path(_folders[session].name, "report.json").read_text(encoding="utf-8"))
