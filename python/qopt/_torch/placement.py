"""The device that qopt compiles a graph for, and the nodes that lie elsewhere."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx import Node, map_arg

from qopt._errors import InvalidArgumentError
from qopt._program import Options
from qopt._torch import gpu, gpu_products
from qopt._torch.sizes import value_of

_CPU = torch.device("cpu")


def _devices(node: Node) -> list[torch.device]:
    value = value_of(node)
    values = value if isinstance(value, list | tuple) else [value]
    return [each.device for each in values if isinstance(each, torch.Tensor)]


def gpu_of(nodes: Iterable[Node]) -> torch.device | None:
    """The first GPU that one of them has a tensor on."""
    devices = (device for node in nodes for device in _devices(node))
    return next((device for device in devices if gpu.number_of(device) is not None), None)


def architecture_of(nodes: Iterable[Node]) -> str | None:
    device = gpu_of(nodes)
    number = None if device is None else gpu.number_of(device)
    return None if number is None else gpu.architecture(number)


def _product_reason(node: Node, architecture: str, device: torch.device) -> str:
    """Dynamic sizes count as their examples, and add no guard."""

    def example(size: Any) -> Any:
        return size.node.hint if isinstance(size, torch.SymInt) else size

    def stand_in(operand: Node) -> Any:
        value = value_of(operand)
        if not isinstance(value, torch.Tensor):
            return example(value)
        return torch.empty([*map(example, value.shape)], dtype=value.dtype, device="meta")

    arguments: Any = map_arg(node.args[:7], stand_in)
    method = gpu_products.choose(*gpu_products.operands_of(*arguments), architecture, device)
    return f"on a GPU this is {method.value}"


def place(nodes: Sequence[Node], options: Options) -> tuple[Options, dict[Node, str]]:
    """Gives the options with the graph's own GPU, or none, and the nodes to leave to PyTorch."""
    device = gpu_of(nodes) if options.gpu else None
    architecture = None if device is None else architecture_of(nodes)
    if architecture and options.reference:
        raise InvalidArgumentError("the reference evaluator needs tensors on the CPU")
    reasons = {}
    for node in nodes:
        devices = {each for used in (node, *node.all_input_nodes) for each in _devices(used)}
        if not options.gpu and any(gpu.number_of(each) is not None for each in devices):
            reasons[node] = "CUDA tensors need the option gpu=True"
        elif others := devices - {device or _CPU}:
            reasons[node] = f"it has a tensor on {others.pop()}, and qopt runs on {device or _CPU}"
        elif device and architecture and str(node.target) == "qopt.matmul.default":
            reasons[node] = _product_reason(node, architecture, device)
    chosen = options.gpu if architecture and isinstance(options.gpu, str) else architecture
    return dataclasses.replace(options, gpu=chosen), reasons
