"""PyTorch breaks `one_hot` down into assertions, which compiled code cannot hold."""

import torch
from torch import Tensor, fx
from torch.nn import functional


def _by_lookup(tensor: Tensor, num_classes: int) -> Tensor:
    classes = torch.arange(num_classes, device=tensor.device)
    return (functional.embedding(tensor, classes[:, None]) == classes).long()


def check_by_lookup(module: fx.GraphModule) -> None:
    """Spells each `one_hot` with a lookup, which fails for the same classes as the assertions."""
    for node in module.graph.find_nodes(op="call_function", target=functional.one_hot):
        count = node.args[1] if len(node.args) > 1 else node.kwargs.get("num_classes")
        if node.args and (isinstance(count, fx.Node) or (isinstance(count, int) and count > 0)):
            with module.graph.inserting_before(node):
                lookup = module.graph.call_function(_by_lookup, (node.args[0], count))
            lookup.meta = node.meta
            node.replace_all_uses_with(lookup)
            module.graph.erase_node(node)
            module.recompile()
