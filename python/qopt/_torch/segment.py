"""One piece of a graph at run time: its compiled variants, one for each set of weights."""

import collections
import dataclasses
import logging
import threading
import weakref
from collections.abc import Collection, Mapping
from typing import Any

import sympy
import torch
from torch.fx import Node

from qopt._errors import UnsupportedError
from qopt._program import Code, Options, Program
from qopt._report import Report
from qopt._torch import launcher, sizes
from qopt._torch.partition import Piece

_MAX_VARIANTS = 256
_MAX_CHANGES = 3
"""A weight that changes this often becomes an ordinary argument."""

_log = logging.getLogger("qopt")
_segments: "weakref.WeakSet[Segment]" = weakref.WeakSet()


def clear_all() -> None:
    for segment in list(_segments):
        segment.clear()


def _stamp(weight: torch.Tensor) -> tuple[Any, ...]:
    live = launcher.tiny_bytes(weight)
    return weight.data_ptr(), weight.is_inference() or weight._version, live and bytes(live)


def _never(*_: Any) -> None:
    return None


@dataclasses.dataclass
class _Variant:
    launch: launcher.Launch
    code: Code
    stamps: dict[Node, tuple[Any, ...]]
    changes: collections.Counter[Node]
    """How often each of these very tensors has been written."""
    storages: set[int]


class Segment:
    def __init__(
        self,
        piece: Piece,
        options: Options,
        static: Collection[Node],
        trusted: Collection[Node],
        pinned: Collection[sympy.Symbol],
    ) -> None:
        """`static` inputs are compiled in, and `pinned` sizes too. See launcher.write."""
        self._piece, self._options, self._trusted = piece, options, trusted
        self._static = [
            node for node in piece.inputs if node in static and node not in piece.mutated
        ]
        self._pinned = set(pinned) | sizes.symbols_in(self._static)
        self._lock = threading.RLock()
        self._variants: dict[tuple[int, ...], _Variant] = {}
        self._replacements: collections.Counter[Node] = collections.Counter()
        self._freed: set[Node] = set()
        self._watchers: dict[tuple[Node, int], weakref.ref[Any]] = {}
        self._latest: _Variant | None = None
        self._launch: launcher.Launch = _never
        _segments.add(self)

    def run(self, *arguments: Any) -> tuple[torch.Tensor, ...]:
        """Takes the piece's sizes, then its inputs."""
        results = self._launch(*arguments)
        while results is None:
            with self._lock:
                variant = self._latest = self._find(arguments)
                self._launch = variant.launch
            results = variant.launch(*arguments)
        return results

    def report(self) -> Report:
        """Of the latest call."""
        return self._latest.code.report() if self._latest else Report("{}")

    def clear(self) -> None:
        with self._lock:
            self._launch, self._latest = _never, None
            self._variants.clear()

    def _find(self, arguments: tuple[Any, ...]) -> _Variant:
        values = dict(zip([*self._piece.symbols, *self._piece.inputs], arguments, strict=True))
        changes: collections.Counter[Node] = collections.Counter()
        if old := self._variants.get(self._key(values)):
            written = [node for node in self._static if _stamp(values[node]) != old.stamps[node]]
            if not written:
                return old
            changes = old.changes + collections.Counter(written)
            self._variants.pop(self._key(values), None)

        # Layers that share this graph lose their weights together, which counts as one change.
        freed, self._freed = self._freed, set()
        self._replacements.update(freed)
        total = changes + self._replacements
        if restless := [node for node in self._static if total[node] >= _MAX_CHANGES]:
            _log.info("%s keep changing, and become ordinary arguments", restless)
            self._static = [node for node in self._static if node not in restless]
            self.clear()
        if len(self._variants) >= _MAX_VARIANTS:
            self._variants.pop(next(iter(self._variants)), None)

        variant = self._compile(values, changes)
        self._variants[self._key(values)] = variant
        return variant

    def _pins(self, values: Mapping[Any, Any]) -> dict[sympy.Symbol, int]:
        return {symbol: values[symbol] for symbol in self._piece.symbols if symbol in self._pinned}

    def _key(self, values: Mapping[Any, Any]) -> tuple[int, ...]:
        return (*self._pins(values).values(), *(id(values[node]) for node in self._static))

    def _compile(self, values: Mapping[Any, Any], changes: collections.Counter[Node]) -> _Variant:
        pins, weights = self._pins(values), {node: values[node] for node in self._static}
        _log.info("compiling %d nodes, with the sizes %s fixed", len(self._piece.nodes), pins)
        try:
            program = Program(self._options)
            constants = {node.name: weight for node, weight in weights.items()}
            program.read_aten("graph", self._piece.to_json(pins), constants)
            code = program.finish()
        except UnsupportedError:
            if len(pins) == len(self._piece.symbols):
                raise
            self._pinned.update(self._piece.symbols)  # A later stage needs static shapes.
            return self._compile(values, changes)

        for node, weight in weights.items():
            self._watch(node, weight.untyped_storage())
        return _Variant(
            launcher.write(self._piece, code, pins, weights, self._trusted),
            code,
            {node: _stamp(weight) for node, weight in weights.items()},
            changes,
            {id(weight.untyped_storage()) for weight in weights.values()},
        )

    def _watch(self, node: Node, storage: torch.UntypedStorage) -> None:
        """Drops variants when a weight's memory is freed, before another tensor can reuse it."""
        identity = id(storage)

        def forget(_: object) -> None:
            self._freed.add(node)
            self._watchers.pop((node, identity), None)
            self._launch, self._latest = _never, None
            for key, variant in list(self._variants.items()):
                if identity in variant.storages:
                    self._variants.pop(key, None)

        # The collector may call it while Dynamo is watching for frames.
        self._watchers[node, identity] = weakref.ref(storage, torch.compiler.disable(forget))
