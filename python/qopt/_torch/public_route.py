"""What torch.compile works out for itself on a PyTorch whose private names it cannot rely on."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from functorch.compile import aot_module_simplified, default_partition, make_boxed_func
from torch.fx import GraphModule

from qopt._torch import overlap, partition, sizes

_Function = Callable[..., Any]
_UNKNOWN_WRITES = "the public route cannot tell which of its inputs the graph writes"


def _with_inner_tensors(tensor: Any) -> Iterator[Any]:
    yield tensor
    if sizes.is_wrapper(tensor):
        for name in tensor.__tensor_flatten__()[0]:
            yield from _with_inner_tensors(getattr(tensor, name))


def _weight_identities(source: GraphModule, examples: Sequence[Any]) -> set[int]:
    """Dynamo names an input after its place in the model. Each call checks weights anyway."""
    inputs = source.graph.find_nodes(op="placeholder")
    return {
        id(tensor)
        for node, example in zip(inputs, examples, strict=True)
        if isinstance(example, torch.nn.Parameter) or "_buffers_" in node.name
        for tensor in _with_inner_tensors(example)
    }


def _note_writes(
    source: GraphModule, traced: GraphModule, num_results: int, writes: overlap.Writes
) -> None:
    """AOTAutograd leaves a write in the graph, or gives the new value as one more result."""
    inputs = traced.graph.find_nodes(op="placeholder")
    examples = [node.meta["example_value"] for node in source.graph.find_nodes(op="placeholder")]
    written = {it.all_input_nodes[0] for it in traced.graph.nodes if partition.is_mutation(it)}
    has_other_inputs = len(inputs) != len(examples) or any(map(sizes.is_wrapper, examples))
    if num_results > _num_results(source) or (written and has_other_inputs):
        writes.obstacle = _UNKNOWN_WRITES
    writes.inputs.update(i for i, node in enumerate(inputs) if node in written)
    if sizes.symbols_in(inputs) or any(map(partition.reads_storage, traced.graph.nodes)):
        writes.whole.update(writes.inputs)


def _num_results(module: GraphModule) -> int:
    results: Any = module.graph.output_node().args[0]
    return len(results)


def trace(
    source: GraphModule,
    examples: Sequence[Any],
    lower: Callable[[GraphModule, Sequence[int], bool], _Function],
    writes: overlap.Writes,
) -> _Function:
    """`lower` takes a graph, the inputs that are weights, and whether Dynamo guards its inputs."""
    weights = _weight_identities(source, examples)

    def inference(traced: GraphModule, _: Any) -> Any:
        _note_writes(source, traced, _num_results(traced), writes)
        lowered: list[_Function] = []

        def call(*arguments: Any) -> Any:
            if not lowered:
                static = [i for i, each in enumerate(arguments) if id(each) in weights]
                lowered.append(lower(traced, static, True))
            return lowered[0](*arguments)

        return make_boxed_func(call)

    def split(joint: GraphModule, *arguments: Any, **keywords: Any) -> Any:
        forward, backward = default_partition(joint, *arguments, **keywords)
        _note_writes(source, forward, keywords["num_fwd_outputs"], writes)
        return forward, backward

    compiled: _Function = aot_module_simplified(
        source,
        examples,
        fw_compiler=lambda traced, _: make_boxed_func(lower(traced, (), True)),
        bw_compiler=lambda traced, _: make_boxed_func(
            torch.compiler.disable(lower(traced, (), False))
        ),
        inference_compiler=inference,
        partition_fn=split,
        keep_inference_input_mutations=True,
    )
    return compiled
