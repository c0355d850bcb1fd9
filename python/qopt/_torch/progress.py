"""Progress bars, which show under the same conditions as the compiler's own line."""

import os
from collections.abc import Collection, Iterable
from typing import TypeVar

from tqdm import tqdm

_Item = TypeVar("_Item")


def each(items: Collection[_Item], action: str) -> Iterable[_Item]:
    is_off = os.environ.get("QOPT_PROGRESS") == "0" or None  # None asks whether it is a terminal.
    bar: Iterable[_Item] = tqdm(items, f"qopt: {action}", leave=False, disable=is_off)
    return bar
