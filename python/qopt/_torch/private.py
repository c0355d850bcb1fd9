"""Every name that qopt uses and PyTorch does not promise to keep. No other module spells one.

They are looked up at their first use, since some take a second to import. Shortcuts are relied on
only in the tested range of versions. The other names have no public equivalent.
"""

import collections
import contextlib
import functools
import pkgutil
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, fx, nn

OLDEST, NEWEST = (2, 11), (2, 16)
"""The range of PyTorch's versions that `tools/dev matrix` has passed on."""

_SHORTCUTS = {
    "DataDependentOutputException": "torch._subclasses.fake_tensor:DataDependentOutputException",
    "DisableAutocast": "torch._C:_DisableAutocast",
    "DynamicOutputShapeException": "torch._subclasses.fake_tensor:DynamicOutputShapeException",
    "FakeTensor": "torch._subclasses.fake_tensor:FakeTensor",
    "LazyGraphModule": "torch.fx._lazy_graph_module:_LazyGraphModule",
    "OutputType": "torch._functorch._aot_autograd.schemas:OutputType",
    "TorchDispatchMode": "torch.utils._python_dispatch:TorchDispatchMode",
    "TracingContext": "torch._guards:TracingContext",
    "empty_strided_cpu": "torch._C:_dynamo.guards._empty_strided_cpu",
    "enable_python_dispatcher": "torch._dispatch.python:enable_python_dispatcher",
    "has_symbolic_layout": "torch:Tensor._has_symbolic_sizes_strides.__get__",
    "log_api_usage": "torch._C:_log_api_usage_once",
}
_NEEDED_TO_COMPILE = {
    "FakeTensorMode": "torch._subclasses.fake_tensor:FakeTensorMode",
    "HigherOrderOperator": "torch._ops:HigherOrderOperator",
    "Max": "torch.utils._sympy.functions:Max",
    "OpOverload": "torch._ops:OpOverload",
    "PythonPrinter": "torch.utils._sympy.printers:PythonPrinter",
    "is_zero_tensor": "torch:Tensor._is_zerotensor",
    "version_of": "torch:Tensor._version.__get__",
}
_OTHERS = {
    "DisableTorchFunctionSubclass": "torch._C:DisableTorchFunctionSubclass",
    "no_torch_function": "torch._C:_disabled_torch_function_impl",
    "tree_leaves": "torch.utils._pytree:tree_leaves",
    "tree_map": "torch.utils._pytree:tree_map",
    "with_side_effects": (
        "torch._dynamo.utils:_disable_side_effect_safety_checks_for_current_subtracer"
    ),
    "without_top_mode": "torch.utils._python_dispatch:_pop_mode_temporarily",
}
# Functions that have no hook, each as its holder and its name there.
_WRAPPED = {
    "checkpoint_hook": ("torch.utils.checkpoint", "_checkpoint_hook"),
    "load_model_state_dict": ("torch.distributed.checkpoint.state_dict", "_load_model_state_dict"),
    "set_up_planner": ("torch.distributed.checkpoint:DefaultLoadPlanner", "set_up_planner"),
}
# The functions below spell these out, so they are only looked for.
_ATTRIBUTES = (
    "torch:ops.aten.add.Tensor._schema",
    "torch.fx.experimental.sym_node:SymNode.expr",
    "torch.fx.experimental.sym_node:SymNode.hint",
)
_PLACES = _SHORTCUTS | _NEEDED_TO_COMPILE | _OTHERS


@functools.cache
def _find(name: str) -> Any:
    return pkgutil.resolve_name(_PLACES[name])


def __getattr__(name: str) -> Any:
    if name not in _PLACES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return globals().setdefault(name, _find(name))


def _why_missing(places: Collection[str]) -> str | None:
    for place in places:
        try:
            pkgutil.resolve_name(place)
        except (ImportError, AttributeError):
            return f"PyTorch {torch.__version__} has no {place.replace(':', '.')}"
    return None


@functools.cache
def why_not_compile() -> str | None:
    """The reason, if this PyTorch lacks a name that qopt cannot compile without."""
    return _why_missing([*_NEEDED_TO_COMPILE.values(), *_ATTRIBUTES])


@functools.cache
def why_no_shortcuts() -> str | None:
    """The reason, if qopt must take the public route."""
    if OLDEST <= tuple(map(int, torch.__version__.split(".")[:2])) <= NEWEST:
        return _why_missing(_SHORTCUTS.values())
    tested = " to ".join(f"{major}.{minor}" for major, minor in (OLDEST, NEWEST))
    return f"PyTorch {torch.__version__} is outside the tested range, {tested}"


# ---- Shortcuts, each with its public equivalent ----


def is_symbolic(tensor: Tensor) -> bool:
    """Whether a traced tensor has a size or a stride that is not a number."""
    if not why_no_shortcuts():
        return bool(_find("has_symbolic_layout")(tensor))
    strides = tensor.stride() if tensor.layout == torch.strided else ()
    return any(isinstance(each, torch.SymInt) for each in (*tensor.shape, *strides))


def _empty_strided(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")


def cpu_allocator() -> Any:
    """A function of a shape, strides and a dtype."""
    return _empty_strided if why_no_shortcuts() else _find("empty_strided_cpu")


@contextlib.contextmanager
def _autocast_off() -> Iterator[None]:
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield


def without_autocast() -> Any:
    return _autocast_off() if why_no_shortcuts() else _find("DisableAutocast")()


def current_stream(gpu: int) -> int:
    """The public way takes longer than a small kernel."""
    if why_no_shortcuts() or not hasattr(torch._C, "_cuda_getCurrentRawStream"):
        return torch.cuda.current_stream(gpu).cuda_stream
    return torch._C._cuda_getCurrentRawStream(gpu)


# ---- Attributes ----


def schema_of(op: Any) -> Any:
    """None for what is not an operator."""
    return getattr(op, "_schema", None)


def expression_of(number: Any) -> Any:
    """Of a SymInt, SymFloat or SymBool."""
    return number.node.expr


def example_of(number: Any) -> Any:
    """The value that a SymInt had when it was traced, or None."""
    return number.node.hint


def require(condition: Any) -> None:
    """Makes a comparison of sizes a condition of the graph that is being traced."""
    torch._check(condition)


def version_source(name: str) -> str:
    """Code for the version of the tensor in the variable `name`."""
    return f"{name}._version"


def static_inputs(source: fx.GraphModule) -> list[int]:
    """Those that Dynamo takes to be weights."""
    kinds = (node.meta.get("tensor_dict", {}) for node in source.graph.find_nodes(op="placeholder"))
    return [i for i, kind in enumerate(kinds) if kind.get("_dynamo_static_input_type")]


def aot_metadata() -> Any:
    """What AOTAutograd has found out about the graph that it is tracing."""
    return _find("TracingContext").get().fw_metadata


def graph_breaks() -> collections.Counter[str]:
    """How often Dynamo has stopped tracing so far, by its message."""
    counters: dict[str, collections.Counter[str]] = pkgutil.resolve_name(
        "torch._dynamo.utils:counters"
    )
    return counters["graph_break"] + counters["unimplemented"]


def guards_of(exported: Any) -> list[str]:
    """The conditions that an exported program recorded, as Python."""
    guards: list[str] = exported._guards_code
    return guards


def packet_name(op: Any) -> str:
    """An operator's name without its namespace and its overload."""
    return str(op._opname)


def parameters_of(layer: nn.Module) -> Mapping[str, Any]:
    """Its own, with those that are None."""
    return layer._parameters


def buffers_of(layer: nn.Module) -> dict[str, Any]:
    return layer._buffers


def forward_hooks(layer: nn.Module) -> dict[Any, Any]:
    return layer._forward_hooks


def forward_pre_hooks(layer: nn.Module) -> dict[Any, Any]:
    return layer._forward_pre_hooks


def tables_of(layer: nn.Module) -> list[dict[Any, Any]]:
    """The live dictionaries of its children, tensors and forward hooks."""
    hooks = forward_pre_hooks(layer), forward_hooks(layer)
    return [layer._modules, layer._parameters, layer._buffers, *hooks]


def state_dict_hooks(model: nn.Module) -> Collection[Any]:
    return model._state_dict_hooks.values()


def is_expert_parallel(experts: nn.Module) -> bool:
    return getattr(experts, "_is_expert_parallel", False)


def pass_for_parameter(tensor: Any) -> None:
    tensor._is_param = True


def scaled_mm(*operands: Tensor, out_dtype: torch.dtype) -> Tensor:
    a, b, scale_a, scale_b = operands
    return torch._scaled_mm(a, b, scale_a, scale_b, out_dtype=out_dtype)


# ---- Training ----


def wrap(name: str, wrapper: Callable[..., Any]) -> None:
    """Has PyTorch call `wrapper(function, ...)` wherever it would call `function(...)`."""
    place, attribute = _WRAPPED[name]
    holder = pkgutil.resolve_name(place)
    function = getattr(holder, attribute)
    setattr(holder, attribute, lambda *args, **kwargs: wrapper(function, *args, **kwargs))


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def checkpoint_mode() -> tuple[Any, bool]:
    """The innermost dispatch mode if it is a checkpoint's, and whether that is recomputing."""
    mode = torch.utils._python_dispatch._get_current_dispatch_mode()
    kinds = torch.utils.checkpoint
    is_recomputing = isinstance(mode, kinds._CachedTorchDispatchMode)
    is_checkpoint = is_recomputing or isinstance(mode, kinds._CachingTorchDispatchMode)
    return mode if is_checkpoint else None, is_recomputing


def plain_name(model: nn.Module, name: str) -> str:
    """An attribute's dotted name without the wrappers on its way, such as DDP and torch.compile."""
    from torch.distributed.checkpoint.state_dict import _get_fqns

    return next(iter(_get_fqns(model, name)))


def has_versions(state_dict: Mapping[str, Any]) -> bool:
    return hasattr(state_dict, "_metadata")


def local_tensor(distributed: Any) -> Tensor:
    """The very object that a DTensor holds, where `to_local` may give a view of it."""
    local: Tensor = distributed._local_tensor
    return local


def wrapper_tensor(cls: type, shape: Any, dtype: torch.dtype, device: torch.device) -> Any:
    """A tensor of that subclass without storage."""
    return Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)


def convert_op() -> Any:
    """The operator behind `Tensor.to`."""
    return torch.ops.aten._to_copy.default


def has_fsdp_run(module: Any) -> bool:
    return module._get_fsdp_state()._is_root is not None


def activate_experts(experts: Any, x: Tensor) -> Any:
    """What transformers' experts do between their two products."""
    return experts._apply_gate(x) if experts.has_gate else experts.act_fn(x)


def finish_experts(experts: Any, y: Tensor, indices: Tensor) -> Any:
    """What transformers' experts do after their second product, to rows with these indices."""
    has_norm = getattr(experts, "has_post_expert_norm", False)
    return experts._apply_post_expert_norm(y, indices) if has_norm else y
