"""What the compiler did, and why."""

import json
from collections.abc import Iterable
from typing import Any

from qopt import _native


class Report:
    """The kernels of one call, the rewrites applied and declined, and what was left to PyTorch."""

    def __init__(self, text: str) -> None:
        self._json = text

    def to_dict(self) -> dict[str, Any]:
        """The report's JSON, as `qopt-compile --report` writes it."""
        return dict(json.loads(self._json))

    def to_html(self) -> str:
        """One page that loads nothing else. Save it as UTF-8."""
        return _native.written(_native.compiler().qopt_report_format_html, self._json.encode())

    def __str__(self) -> str:
        return _native.written(_native.compiler().qopt_report_format, self._json.encode()).rstrip()

    __repr__ = __str__


def merge(reports: Iterable[Report]) -> Report:
    """The report of running several programs in turn."""
    total: dict[str, Any] = {"kernels": [], "rewrites": [], "fallbacks": [], "weight_bytes": 0}
    for report in reports:
        for key, value in report.to_dict().items():
            adds_up = isinstance(value, list) or key == "weight_bytes"
            total[key] = total[key] + value if adds_up and key in total else value
    return Report(json.dumps(total))
