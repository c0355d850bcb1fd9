"""What a graph from AOTAutograd writes, and the writes that its wrappers would get wrong."""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from qopt._torch import overlap, partition, private, sizes


def _changes_strides(write: Node) -> bool:
    """Whether a `copy_` has its source in another order than its target."""
    orders = [sizes.memory_order(sizes.value_of(each)) for each in write.all_input_nodes]
    return any(order != orders[0] for order in orders)


def _base_of(node: Node) -> Node:
    return _base_of(node.all_input_nodes[0]) if partition.is_view(node) else node


def _mishandles_new_values(traced: GraphModule, inputs: list[Node], metadata: Any) -> bool:
    """Whether AOTAutograd would get a write to an input with gradients wrong.

    AOTAutograd writes such an input after the call, from one of the graph's first results. It can
    take another input for that result. It also returns a `split` of that result as a tensor of its
    own, where eager gives a view of the input.
    """
    results: Any = traced.graph.output_node().args[0]
    written, results = metadata.mutated_inp_runtime_indices, results[len(metadata.tokens) :]
    new_values = results[: len(written)]
    pairs = zip(written, new_values, strict=True)
    return any(value in inputs and value is not inputs[i] for i, value in pairs) or any(
        info.output_type == private.OutputType.non_alias
        and isinstance(result, Node)
        and partition.is_view(result)
        and _base_of(result) in map(_base_of, new_values)
        for info, result in zip(metadata.output_info, results[len(written) :], strict=False)
    )


def note(traced: GraphModule, writes: overlap.Writes) -> None:
    """Records in `writes` which inputs `traced` updates, and why it must not run, if so."""
    metadata = private.aot_metadata()
    nodes = traced.graph.find_nodes(op="placeholder")[len(metadata.tokens) :]
    if _mishandles_new_values(traced, nodes, metadata):
        writes.obstacle = overlap.WITH_GRADIENTS
    # A view of an input is made again from the result's offset, unless its shape is static.
    viewed = {
        it.base_idx
        for it in metadata.output_info
        if it.output_type == private.OutputType.alias_of_input
    }
    is_dynamic = bool(sizes.symbols_in(nodes))
    has_offsets = any(map(partition.reads_storage, traced.graph.nodes))
    for i, (node, info) in enumerate(zip(nodes, metadata.input_info, strict=False)):
        origin = node.meta.get("desc")
        if hasattr(origin, "base_of"):  # Merging inputs into their base can lose a write.
            writes.obstacle = overlap.SHARED
        if info.mutates_data and (position := getattr(origin, "idx", None)) is not None:
            writes.inputs.add(position)
            if has_offsets or (is_dynamic and i in viewed):
                writes.whole.add(position)
                if any(map(_changes_strides, filter(partition.is_mutation, node.users))):
                    writes.obstacle = overlap.REORDERED


def save_old_values(forward: GraphModule) -> None:
    """Has `forward` save a copy of each input that it both updates and saves for the backward pass.

    Under a checkpoint, PyTorch 2.11 would save the updated tensor, such as a layer's scales.
    """
    graph, output = forward.graph, forward.graph.output_node()
    written = {node.all_input_nodes[0] for node in filter(partition.is_mutation, graph.nodes)}
    given: Any = output.args[0]
    results = [*given]
    for i in range(private.aot_metadata().num_forward, len(results)):
        if isinstance(saved := results[i], Node) and _base_of(saved) in written:
            with graph.inserting_before(next(filter(partition.is_mutation, graph.nodes))):
                results[i] = graph.call_function(torch.ops.aten.clone.default, (saved,))
            results[i].meta["val"] = sizes.value_of(saved).clone()
    output.args = (tuple(results),)
