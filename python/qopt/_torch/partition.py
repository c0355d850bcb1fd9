"""Splits a functional ATen graph between qopt and PyTorch. The importer says what it can take."""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node

from qopt._errors import Error
from qopt._program import Options, Program
from qopt._torch import placement, private, serialize, sizes
from qopt._torch.serialize import is_item
from qopt._torch.sizes import Pins, value_of

_READ_STORAGE = {"as_strided", "as_strided_copy", "as_strided_scatter", "resize", "set"}
_KEEP_STORAGE = {"copy", "select_scatter", "slice_scatter"}


def name_of(node: Node) -> str:
    return getattr(node.target, "__name__", "").split(".")[0]


def _is_tensor(node: Node) -> bool:
    return isinstance(value_of(node), torch.Tensor)


def _has_tensors(node: Node) -> bool:
    value = value_of(node)
    values = value if isinstance(value, list | tuple) else [value]
    return any(isinstance(each, torch.Tensor) for each in values)


def _first_input(node: Node) -> Node:
    return node.all_input_nodes[0]


def is_mutation(node: Node) -> bool:
    return isinstance(node.target, private.OpOverload) and private.schema_of(node.target).is_mutable


def reads_storage(node: Node) -> bool:
    return name_of(node) in _READ_STORAGE


def is_view(node: Node) -> bool:
    if is_item(node):
        return is_view(_first_input(node))
    return isinstance(node.target, private.OpOverload) and node.target.is_view


def is_known_size(node: Node, known: Collection[sympy.Symbol]) -> bool:
    """Whether it is a number that follows from the graph's inputs without running any node."""
    is_number = isinstance(value_of(node), (*sizes.SYMBOLIC, int))
    return is_number and sizes.symbols_in([node]) <= set(known)


@dataclasses.dataclass
class Piece:
    """Nodes that become one compiled function."""

    nodes: list[Node]
    outputs: list[Node]

    def __post_init__(self) -> None:
        inside = set(self.nodes)
        used = dict.fromkeys(each for node in self.nodes for each in node.all_input_nodes)
        self.inputs = [node for node in used if node not in inside and _is_tensor(node)]
        self.symbols = sorted(sizes.symbols_in([*used, *self.nodes]), key=str)
        self.mutated = {_first_input(node) for node in self.nodes if is_mutation(node)}

    def to_json(self, pins: Pins, examples: Pins) -> str:
        """Sizes that are not pinned have the examples' signs. The code takes their magnitudes."""
        dynamic = {symbol: examples[symbol] for symbol in self.symbols if symbol not in pins}
        graph = serialize.Graph({**pins, **sizes.negated(dynamic)})
        graph.add_sizes({symbol: abs(example) for symbol, example in dynamic.items()})
        graph.add_inputs(self.inputs)
        graph.add_nodes(self.nodes)
        for node in self.outputs:
            graph.add_output(node, sizes.memory_order(value_of(node)))
        return graph.dumps(keep_strides=True)


# ---- What qopt can take ----


def _piece_to_try(nodes: Collection[Node]) -> Piece:
    return Piece([*nodes], [*filter(is_item, nodes)])


def _refusals(piece: Piece, pins: Pins, hints: Pins) -> dict[Node, str]:
    """An error that names no node is left to the segment, which meets it again."""
    program = Program(Options(gpu=placement.architecture_of(piece.nodes)))
    try:
        entries = program.refused_in_aten("graph", piece.to_json(pins, hints))
    except Error:
        return {}
    by_name = {node.name: node for node in piece.nodes}
    # The results of an operator that has several are named "node.0" and so on.
    found = [(each["node"].split(".")[0], each) for each in entries]
    refused = {by_name[name]: it["reason"] for name, it in reversed(found) if name in by_name}
    return {_first_input(n) if is_item(n) else n: reason for n, reason in refused.items()}


def _takes_each_kind(nodes: Collection[Node], hints: Pins) -> bool:
    """A shortcut for graphs whose layers repeat: of the copies of one node, one is tried.

    The importer then knows less about its operands, which can only make it refuse more.
    """
    samples = {*{node.meta.get("copy_of", node): node for node in nodes}.values()}
    samples |= {_first_input(node) for node in samples if is_item(node)}
    kept = [node for node in nodes if node in samples]
    return len(kept) < len(nodes) and not _refusals(_piece_to_try(kept), {}, hints)


def _needing_their_storage(nodes: Sequence[Node], candidates: Collection[Node]) -> list[Node]:
    """Compiled code makes only the elements of a tensor, but a scatter copies its whole storage.

    `as_strided` can read the rest, and AOTAutograd finds a result in its input by the offset.
    """
    read, returned, found = set[Node](), set[Node](), []
    for node in reversed(nodes):
        if any(user.op == "output" for user in node.users):
            returned.add(node)
        if reads_storage(node) or (is_view(node) and node in read):
            read.add(_first_input(node))
        if is_view(node):
            returned.update(node.all_input_nodes[: node in returned])
        elif node in candidates and not is_mutation(node) and _is_tensor(node):
            is_exposed = node in read or node in returned
            keeps_storage = name_of(node) in _KEEP_STORAGE
            if (is_exposed and not sizes.is_compact(value_of(node))) or (
                keeps_storage and node in read
            ):
                found.append(node)
                if node in read:
                    read.update(node.all_input_nodes[:1])
    return found


def _is_complex(node: Node) -> bool:
    return _is_tensor(node) and value_of(node).is_complex()


def _is_returned_complex(node: Node) -> bool:
    """Whether the graph returns a complex tensor, or a view of one, as this node."""
    if any(user.op == "output" for user in node.users):
        while is_view(node) and not _is_complex(node):
            node = _first_input(node)
        return _is_complex(node)
    return False


def _complex_nodes(ours: Collection[Node], has_fallbacks: bool) -> dict[Node, str]:
    """A piece cannot take or give complex tensors, so they are qopt's only in a single piece."""
    touching = [it for it in ours if any(map(_is_complex, [it, *it.all_input_nodes]))]
    if touching and (has_fallbacks or any(map(_is_returned_complex, ours))):
        return dict.fromkeys(touching, "it has complex numbers, which PyTorch may need")
    return {}


def find_support(
    nodes: Sequence[Node], hints: Pins, elsewhere: Mapping[Node, str]
) -> tuple[set[Node], dict[Node, str], set[sympy.Symbol]]:
    """Gives qopt's nodes, the reasons for the others, and the sizes that qopt needs fixed.

    `hints` has an example value for each size that the graph's inputs give. `elsewhere` has the
    reasons for the nodes that cannot run on the graph's device.
    """
    candidates: dict[Node, None] = {}
    reasons: dict[Node, str] = {}
    for node in nodes:
        if is_item(node):
            if _first_input(node) in candidates and _is_tensor(node):
                candidates[node] = None
        elif node in elsewhere and not is_known_size(node, hints):
            reasons[node] = elsewhere[node]
        elif not sizes.symbols_in([node, *node.all_input_nodes]) <= hints.keys():
            if any(map(_has_tensors, [node, *node.all_input_nodes])):
                reasons[node] = "a size or a number in it depends on a tensor's values"
        elif _has_tensors(node):
            candidates[node] = None
        elif not is_known_size(node, hints) and any(map(_has_tensors, node.all_input_nodes)):
            if name_of(node) == "_assert_tensor_metadata":
                candidates[node] = None
            else:
                reasons[node] = "it gives no tensor"
    for node in _needing_their_storage(nodes, candidates):
        reasons[node] = "its result has gaps or an offset, which a later reader can see"
        del candidates[node]
    if not candidates or _takes_each_kind(candidates, hints):
        left = _complex_nodes(candidates, bool(reasons))
        return set(candidates) - left.keys(), reasons | left, set()

    piece = _piece_to_try(candidates)
    excess = {symbol: hints[symbol] for symbol in piece.symbols[sizes.MAX_DYNAMIC :]}
    refused = _refusals(piece, excess, hints)
    pins: dict[sympy.Symbol, int] = {}
    if refused and piece.symbols:
        # Fix every size that the refused nodes touch, then free each that makes no difference.
        suspects = sizes.symbols_in(
            each for node in refused for each in (node, *node.all_input_nodes)
        )
        fixed = {symbol: hints[symbol] for symbol in sorted(suspects, key=str)}
        if len(fewest := _refusals(piece, fixed | excess, hints)) < len(refused):
            pins, refused = fixed, fewest
        for symbol in sorted(pins, key=lambda symbol: hints[symbol]):
            fewer = {other: value for other, value in pins.items() if other != symbol}
            if fewer and _refusals(piece, fewer | excess, hints).keys() <= refused.keys():
                pins = fewer

    ours = {n for n in candidates if (_first_input(n) if is_item(n) else n) not in refused}
    refused |= _complex_nodes(ours, bool(reasons or refused))
    return ours - refused.keys(), reasons | refused, {*pins, *excess}


# ---- When it runs ----


def _stages(nodes: Sequence[Node], ours: Collection[Node]) -> dict[Node, int]:
    """qopt has the even stages and PyTorch the odd ones, whose nodes keep their order."""
    stages: dict[Node, int] = {}
    latest = [0, 1]
    for node in nodes:
        parity = int(node not in ours)
        stage = max((stages.get(each, 0) for each in node.all_input_nodes), default=0)
        stage = max(
            stage, latest[1] if parity else 0, max(latest) if parity and is_mutation(node) else 0
        )
        stages[node] = stage + (stage + parity) % 2
        latest[parity] = max(latest[parity], stages[node])

    # qopt's nodes wait for their first user, so that a dequantize stays with its matmul. They do
    # not wait past a write, which may be to what they read. A weight's gradient does not wait at
    # all, since the backward pass would then keep the operands of every one to its end.
    inputs = nodes[0].graph.find_nodes(op="placeholder") if nodes else []
    last, is_backward = latest[0], any(each.name.startswith("tangents") for each in inputs)
    for node in reversed(nodes):
        if node in ours:
            is_result = [user.op for user in node.users] == ["output"]
            users = [node] if is_result and is_backward else node.users
            stage = min([last, *(stages.get(user, last) for user in users)])
            stages[node] = stage - stage % 2
        elif is_mutation(node):
            last = min(last, stages[node])
    for node in nodes:
        if is_item(node):
            stages[node] = stages[_first_input(node)]
    return stages


def _needed(nodes: Sequence[Node], roots: Iterable[Node]) -> list[Node]:
    needed = set(roots)
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    return [node for node in nodes if node in needed]


def _can_stand_for(view: Node, base: Node) -> bool:
    tensor = value_of(view)
    return view is base or (
        sizes.is_compact(tensor) and sizes.has_same_bytes(tensor, value_of(base))
    )


def _carve(nodes: Sequence[Node], readers: Collection[Node]) -> list[Piece | Node]:
    """The piece for one stage, then the views of its results that PyTorch makes.

    Compiled code fills fresh dense tensors. A view that must share memory with an input or with
    another result, or that is only a part of its base, is left to PyTorch, where it copies nothing.
    """
    inside = set(nodes)
    by_base = collections.defaultdict(list)
    for node in nodes:
        if any(user not in inside and user in readers for user in node.users):
            base = node
            while base in inside and is_view(base):
                base = _first_input(base)
            by_base[base].append(node)

    outputs, views = [], []
    for base, escaping in by_base.items():
        if base in inside and len(escaping) == 1 and _can_stand_for(escaping[0], base):
            outputs += escaping
            continue
        outputs += [base] if base in inside else []
        views += [node for node in escaping if node is not base]

    replayed = _needed([n for n in nodes if is_view(n) and n not in outputs], views)
    computed = _needed(nodes, [*outputs, *filter(is_mutation, nodes)])
    return [Piece(computed, outputs), *replayed] if computed else [*replayed]


def schedule(
    nodes: Sequence[Node], output: Node, ours: Collection[Node], known: Collection[sympy.Symbol]
) -> list[Piece | Node]:
    """What to run, in order. Known sizes are left out: they are computed where they are used."""
    nodes = [node for node in nodes if not is_known_size(node, known)]
    by_stage: dict[int, list[Node]] = collections.defaultdict(list)
    for node, stage in _stages(nodes, ours).items():
        by_stage[stage].append(node)
    readers = {*nodes, output}
    steps: list[Any] = []
    for stage, members in sorted(by_stage.items()):
        steps += members if stage % 2 else _carve(members, readers)
    return steps
