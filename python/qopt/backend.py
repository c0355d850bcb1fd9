"""The torch.compile backend: `torch.compile(model, backend="qopt")`."""

import functools
import inspect
import json
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from functorch.compile import aot_module_simplified, make_boxed_func
from torch.fx import GraphModule

from qopt._errors import InvalidArgumentError, UnsupportedError
from qopt._program import Options, Program
from qopt._report import Report, merge
from qopt._torch import aot_writes, one_hot, overlap, private, public_route, sizes
from qopt._torch.host import Host

__all__ = ["backend"]

_log = logging.getLogger("qopt")
_Function = Callable[..., Any]


def _when_called(make_host: Callable[[], Host], reports: list[Report] | None) -> _Function:
    """Compiles at the first call, when the weights are real and errors can reach the caller."""
    current: _Function

    def first(*arguments: Any) -> Any:
        nonlocal current
        host = make_host()

        def reporting(*arguments: Any) -> Any:
            results = host.run(*arguments)
            if reports is not None:
                reports.append(host.report())
            return results

        if host.fallbacks and reports is None:
            names = ", ".join(dict.fromkeys(each["op"] for each in host.fallbacks))
            _log.warning("qopt leaves %s to PyTorch; qopt.explain says why", names)
        current = host.run if reports is None else reporting
        return current(*arguments)

    current = first
    return lambda *arguments: current(*arguments)


def _counting_writes(function: _Function, updated: Sequence[int]) -> _Function:
    """Autograd, and qopt's own checks of weights, go by a tensor's version."""

    def call(*arguments: Any) -> Any:
        torch.autograd.graph.increment_version([arguments[i] for i in updated])
        return function(*arguments)

    return call if updated else function


def _on_fallback(is_strict: bool, reports: list[Report] | None) -> Callable[[str], None]:
    warn_once = functools.cache(
        functools.partial(_log.warning, "qopt leaves a call to PyTorch: %s")
    )

    def note(reason: str) -> None:
        if is_strict:
            raise UnsupportedError(f"strict is set, and {reason}")
        if reports is None:
            warn_once(reason)
        else:
            fallback = {"op": "the whole graph", "node": "", "reason": reason}
            reports.append(Report(json.dumps({"fallbacks": [fallback]})))

    return note


def _has_same_interface(source: GraphModule, traced: GraphModule, metadata: Any) -> bool:
    """Whether AOTAutograd's wrappers would only pass tensors through, which takes microseconds."""

    def interface(module: GraphModule) -> tuple[list[Any], list[Any]]:
        return module.graph.find_nodes(op="placeholder"), module.graph.output_node().all_input_nodes

    inputs, outputs = interface(source)
    examples = [node.meta.get("example_value") for node in (*inputs, *outputs)]
    return (
        len(inputs) == len(interface(traced)[0])
        and not any(map(sizes.is_wrapper, examples))
        and not any(each.mutates_data or each.mutates_metadata for each in metadata.input_info)
        and all(
            each.output_type in (private.OutputType.non_alias, private.OutputType.unsafe_view_alias)
            for each in metadata.output_info
        )
        and not metadata.tokens
        and metadata.grad_enabled_mutation is None
    )


@functools.cache
def _warn_of_public_route(reason: str) -> None:
    _log.warning(
        "%s, so qopt takes its public route. Compiling is slower, and of a model's tensors only "
        "parameters and buffers are compiled in as weights: any others are ordinary arguments",
        reason,
    )


def _compile(
    source: GraphModule,
    examples: Sequence[Any],
    options: Mapping[str, Any],
    reports: list[Report] | None = None,
) -> _Function:
    writes = overlap.Writes(obstacle=private.why_not_compile())

    def lower(traced: GraphModule, static: Collection[int], is_guarded: bool) -> _Function:
        def make_host() -> Host:
            parsed = Options.parse(options)
            if parsed.cpu or parsed.disable or isinstance(parsed.gpu, str):
                Program(parsed)  # Checks them, even if nothing turns out to need compiling.
            return Host(traced, parsed, static, is_guarded)

        return _when_called(make_host, reports)

    def guarded(function: _Function) -> _Function:
        on_fallback = _on_fallback(bool(options.get("strict")), reports)
        return overlap.guarded(function, source, examples, writes, on_fallback)

    if writes.obstacle:
        return guarded(source)
    one_hot.check_by_lookup(source)
    if reason := private.why_no_shortcuts():
        _warn_of_public_route(reason)
        return guarded(public_route.trace(source, examples, lower, writes))

    # These need the private names as soon as they are imported.
    from qopt._torch.breakdown import NotPlainError
    from qopt._torch.trace import trace

    try:
        plain = trace(source, examples)
        function = lower(plain.module, plain.static, is_guarded=True)
        writes.inputs.update(plain.updated)
        return guarded(_counting_writes(function, plain.updated))
    except NotPlainError as reason:
        _log.debug("tracing with AOTAutograd: %s", reason)

    direct: list[_Function] = []

    def inference(gm: GraphModule, example_inputs: Sequence[Any]) -> Any:
        metadata = private.aot_metadata()
        aot_writes.note(gm, writes)
        function = lower(gm, metadata.static_input_indices, is_guarded=True)
        if _has_same_interface(source, gm, metadata):
            direct.append(function)
        return make_boxed_func(function)

    def forward(gm: GraphModule, example_inputs: Sequence[Any]) -> Any:
        aot_writes.note(gm, writes)
        aot_writes.save_old_values(gm)
        return make_boxed_func(lower(gm, (), is_guarded=True))

    def backward(gm: GraphModule, example_inputs: Sequence[Any]) -> Any:
        return make_boxed_func(torch.compiler.disable(lower(gm, (), is_guarded=False)))

    wrapped = aot_module_simplified(
        source,
        examples,
        fw_compiler=forward,
        bw_compiler=backward,
        inference_compiler=inference,
        keep_inference_input_mutations=True,
    )
    return direct[0] if direct else guarded(wrapped)


def backend(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> _Function:
    """The options are `strict`, `cpu`, `gpu`, `disable` and `reference`. Modes are ignored."""
    return _compile(graph, example_inputs, options or {})


def _run_backward(results: Any) -> bool:
    """False if there is none. It changes no `grad`, and its zeros change no delayed scale."""
    outputs = [y for y in private.tree_leaves(results) if getattr(y, "requires_grad", False)]
    nodes = [y.grad_fn for y in outputs if y.grad_fn]
    seen = set(nodes)
    for node in nodes:
        found = {source for source, _ in node.next_functions if source} - seen
        nodes += found
        seen |= found
    leaves = [node.variable for node in nodes if hasattr(node, "variable")]
    if leaves:
        torch.autograd.grad(outputs, leaves, [*map(torch.zeros_like, outputs)], allow_unused=True)
    return bool(leaves)


def _of_backward(report: Report) -> Report:
    fields = report.to_dict()
    for entry in (*fields.get("kernels", ()), *fields["fallbacks"]):
        entry["backward"] = True
    return Report(json.dumps(fields))


def explain(
    model: _Function,
    inputs: Sequence[Any],
    dynamic: bool,
    options: Mapping[str, Any],
    keywords: Mapping[str, Any] | None = None,
    backward: bool = False,
) -> Report:
    """See qopt.explain."""
    reports: list[Report] = []
    Options.parse(options)
    # Every call has a backend of its own, and so adds to Dynamo's count of recompilations.
    can_isolate = "isolate_recompiles" in inspect.signature(torch.compile).parameters
    isolation: dict[str, Any] = {"isolate_recompiles": True} if can_isolate else {}
    limit = torch.compiler.config.accumulated_recompile_limit
    limits: dict[str, Any] = {} if can_isolate else {"recompile_limit": limit}
    compiled = torch.compile(
        model,
        backend=lambda graph, examples: _compile(graph, examples, options, reports),
        dynamic=dynamic,
        **isolation,
    )
    keywords, earlier_breaks = keywords or {}, private.graph_breaks()
    given = *inputs, *keywords.values()
    needs_gradients = any(getattr(each, "requires_grad", False) for each in given)
    with (
        torch.compiler.config.patch(limits),  # type: ignore[attr-defined]
        torch.set_grad_enabled(backward or (needs_gradients and torch.is_grad_enabled())),
    ):
        results = compiled(*inputs, **keywords)
        count = len(reports)
        has_run = torch.is_grad_enabled() and _run_backward(results)
    if backward and not has_run:
        raise InvalidArgumentError("backward is set, but no result of the model needs a gradient")
    reports[count:] = map(_of_backward, reports[count:])
    if breaks := [text.partition("\n")[0] for text in private.graph_breaks() - earlier_breaks]:
        reports.append(Report(json.dumps({"graph_breaks": [*dict.fromkeys(breaks)]})))
    return merge(reports)
