"""Progress bars, which show under the same conditions as the compiler's own line."""

import os
import sys
from collections.abc import Collection, Iterable
from typing import TypeVar

from tqdm import tqdm

_Item = TypeVar("_Item")


def _is_shown() -> bool:
    return os.environ.get("QOPT_PROGRESS") != "0" and bool(sys.stderr) and sys.stderr.isatty()


def each(items: Collection[_Item], action: str) -> Iterable[_Item]:
    if not _is_shown():
        return items
    bar: Iterable[_Item] = tqdm(items, f"qopt: {action}", leave=False)
    return bar


def say(text: str) -> None:
    if _is_shown():
        print(text, file=sys.stderr)
