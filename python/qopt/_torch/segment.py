"""One piece of a graph at run time: its compiled variants, one for each set of weights."""

import collections
import dataclasses
import json
import logging
import threading
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any

import sympy
import torch
from torch.fx import Node

from qopt._errors import Error, UnsupportedError
from qopt._program import Options, Program
from qopt._report import Report
from qopt._torch import launcher, serialize, sizes, weights
from qopt._torch.partition import Piece

_MAX_VARIANTS = 256
_MAX_CHANGES = 3
"""A weight that changes this often becomes an ordinary argument."""

_log = logging.getLogger("qopt")
holders: "weakref.WeakSet[Any]" = weakref.WeakSet()
"""Whatever has compiled weights in, and forgets them on `clear()`."""


def clear_all() -> None:
    for holder in list(holders):
        holder.clear()


def _never(*_: Any) -> None:
    return None


@dataclasses.dataclass
class _Variant:
    launch: launcher.Launch
    report: Callable[[], Report]
    stamps: Mapping[Node, weights.Stamp]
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
        """`static` inputs may be compiled in, and `pinned` sizes are. See launcher.write."""
        self._piece, self._options, self._trusted = piece, options, trusted
        self._static = [
            node for node in piece.inputs if node in static and node not in piece.mutated
        ]
        self._is_whole: dict[Node, bool] | None = None
        self._pinned = set(pinned)
        self._has_warned = False
        self._lock = threading.RLock()
        self._variants: dict[tuple[int, ...], _Variant] = {}
        self._replacements: collections.Counter[Node] = collections.Counter()
        self._freed: set[Node] = set()
        self._watchers: dict[tuple[Node, int], weakref.ref[Any]] = {}
        self._latest: _Variant | None = None
        self._launch: launcher.Launch = _never
        holders.add(self)

    def run(self, *arguments: Any) -> tuple[torch.Tensor, ...]:
        """Takes the piece's sizes, then its inputs."""
        launch = self._launch
        while True:
            try:
                if (results := launch(*arguments)) is not None:
                    return results
            except UnsupportedError as error:
                if not self._pin_all(error) and launch is self._launch:
                    raise
            with self._lock:
                variant = self._latest = self._find(arguments)
                launch = self._launch = variant.launch

    def report(self) -> Report:
        """Of the latest call."""
        return self._latest.report() if self._latest else Report("{}")

    def clear(self) -> None:
        with self._lock:
            self._launch, self._latest = _never, None
            self._variants.clear()

    def _pin_all(self, reason: Error) -> bool:
        """Returns whether any size was still dynamic."""
        with self._lock:
            if self._pinned.issuperset(self._piece.symbols):
                return False
            _log.info("every size is fixed from now on: %s", reason)
            self._pinned.update(self._piece.symbols)
            self.clear()
            return True

    def _find(self, arguments: tuple[Any, ...]) -> _Variant:
        values = dict(zip([*self._piece.symbols, *self._piece.inputs], arguments, strict=True))
        if self._is_whole is None:
            given = {node: values[node] for node in self._static}
            self._is_whole = weights.choose(self._piece.nodes, given)
            self._static = [*self._is_whole]
            self._pinned |= sizes.symbols_in(self._static)
        changes: collections.Counter[Node] = collections.Counter()
        if old := self._variants.get(self._key(values)):
            written = [node for node, stamp in old.stamps.items() if not stamp.holds(values[node])]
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
        signs = (values[symbol] < 0 for symbol in self._piece.symbols)
        return (*self._pins(values).values(), *signs, *(id(values[node]) for node in self._static))

    def _compile(self, values: Mapping[Any, Any], changes: collections.Counter[Node]) -> _Variant:
        piece, pins = self._piece, self._pins(values)
        tensors = {node: values[node] for node in self._static}
        if empty := [node for node, it in tensors.items() if it.numel() and not it.data_ptr()]:
            self._static = [node for node in self._static if node not in empty]
            self.clear()
            return self._compile(values, changes)

        _log.info("compiling %d nodes, with the sizes %s fixed", len(piece.nodes), pins)
        stamps = weights.Stamps(tensors, self._is_whole or {})
        try:
            program = Program(self._options)
            constants = {node.name: weight for node, weight in tensors.items()}
            program.read_aten("graph", piece.to_json(pins, values), constants)
            code = program.finish()
        except Error as error:
            if self._pin_all(error):  # A later stage may need static shapes.
                return self._compile(values, changes)
            if self._options.strict:
                raise
            return self._leave_to_pytorch(pins, error)

        for node, weight in tensors.items():
            self._watch(node, weight.untyped_storage())
        negative = [symbol for symbol in piece.symbols if symbol not in pins and values[symbol] < 0]
        return _Variant(
            launcher.write(piece, code, pins, negative, stamps, self._trusted),
            code.report,
            stamps.of,
            changes,
            {id(weight.untyped_storage()) for weight in tensors.values()},
        )

    def _leave_to_pytorch(self, pins: sizes.Pins, error: Error) -> _Variant:
        nodes = [node for node in self._piece.nodes if not serialize.is_item(node)]
        if not self._has_warned:
            self._has_warned = True
            _log.warning("qopt leaves %d operators to PyTorch: %s", len(nodes), error)
        fallbacks = [serialize.fallback(node, str(error)) for node in nodes]
        report = Report(json.dumps({"fallbacks": fallbacks}))
        launch = launcher.in_pytorch(self._piece, pins)
        return _Variant(launch, lambda: report, {}, collections.Counter(), set())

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
