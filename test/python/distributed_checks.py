"""The checks of test_distributed.py, which every rank runs.

`python distributed_checks.py FOLDER` imports PyTorch once, and forks two ranks and then four, since
starting ranks costs more than most checks. FOLDER is an empty one to work in.
"""

import copy
import functools
import os
import sys
import warnings
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint import state_dict as states
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor, parallel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import qopt
from autocast_support import IS_THOROUGH, tiny_llama
from qopt import recipe
from torch_checks import assert_same_bits, compare_all

WIDTH = ROWS = 512  # Four ranks each get one block of 128.


def by_role(role):
    return qopt.Float8RowQuantizer() if role.tensor_type == "weight" else qopt.MXFP8Quantizer()


RECIPES = {
    "current": recipe.Float8CurrentScaling(reduce_amax=True),
    "delayed": recipe.DelayedScaling(amax_history_len=4),
    "block": recipe.Float8BlockScaling(),
    "mxfp8": recipe.MXFP8BlockScaling(enable_2d_quantization=True),
    "nvfp4": recipe.NVFP4BlockScaling(disable_stochastic_rounding=True, reduce_amax=True),
    "custom": recipe.CustomRecipe(by_role),
}
NAMES = [*RECIPES] if IS_THOROUGH else ["delayed", "nvfp4"]
FORMATS = "fp8", "fp8-block", "mxfp8", "mxfp4", "nvfp4", "int8", "da8w4"


@functools.cache
def mesh_of(*shape):
    return init_device_mesh("cpu", shape, mesh_dim_names=("dp", "tp"))


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def assert_sums_agree(actual, expected, what=""):
    """Any other code or scale would move a result by far more."""
    assert (actual - expected).abs().max() <= 3e-6 * expected.abs().max(), what


# ---- Training ----


def network():
    torch.manual_seed(0)
    layers = nn.Linear(WIDTH, WIDTH, bias=False), nn.ReLU(), nn.Linear(WIDTH, WIDTH)
    return qopt.convert_(nn.Sequential(*layers))


def steps(model, name, data=None, tokens=None, seeds=(1, 2), function=None):
    """Outputs, gradients and state of some steps. The meshes share a batch's rows among ranks."""
    found = []
    for seed in seeds:
        torch.manual_seed(seed)
        x, dy = (torch.randn(1, ROWS, WIDTH) * torch.rand(ROWS, 1) * seed for _ in range(2))
        meshes = [mesh for mesh in (data, tokens) if mesh]
        for mesh in meshes:
            x, dy = (each.chunk(mesh.size(), 1)[mesh.get_local_rank()].clone() for each in (x, dy))
        model.zero_grad()
        with qopt.autocast(recipe=RECIPES[name]):
            y = (function or model)(x.requires_grad_())
        y.backward(dy)
        rows = [y.detach(), x.grad]
        for mesh in meshes[::-1]:
            rows = [DTensor.from_local(each, mesh, [Shard(1)]).full_tensor() for each in rows]
        weights = [whole(each.grad) * (data.size() if data else 1) for each in model.parameters()]
        state = [value for key, value in model.state_dict().items() if "scaling" in key]
        found.append([*rows, *weights, *state])
    return found


@functools.cache
def in_one_process(name):
    return steps(network(), name, seeds=(1, 2, 3))


def sharded(data, tensor, is_sequence=False):
    model, mesh = network(), mesh_of(data, tensor)
    layout = Shard(1) if is_sequence else Replicate()
    if tensor > 1:
        plan = {
            "0": parallel.ColwiseParallel(input_layouts=layout),
            "2": parallel.RowwiseParallel(output_layouts=layout),
        }
        parallel.parallelize_module(model, mesh["tp"], plan)
    if data > 1:
        for each in (model[0], model[2], model):
            fully_shard(each, mesh=mesh["dp"])
    return model, mesh["dp"] if data > 1 else None, mesh["tp"] if is_sequence else None


def training(name, data, tensor, *options):
    model, *meshes = sharded(data, tensor, "sequence" in options)
    function = None
    if "codes" in options:
        qopt.parallel.gather_codes_(model, RECIPES[name])
    if "compiled" in options:
        torch.compiler.reset()
        for layer in (model[0], model[2]) if data > 1 else (model,):
            layer.compile(backend="qopt", fullgraph=data == 1)
    if "checkpoint" in options:
        function = functools.partial(checkpoint, model, use_reentrant=False)
    actual = steps(model, name, *meshes, function=function)
    compare_all(actual, in_one_process(name)[:2], assert_sums_agree)


def linears_on_shards_of_tokens(name):
    model, mesh = network(), mesh_of(1, dist.get_world_size())["tp"]
    style = parallel.SequenceParallel(use_local_output=True)
    parallel.parallelize_module(model, mesh, {"0": style, "2": style})
    compare_all(steps(model, name, tokens=mesh), in_one_process(name)[:2], assert_sums_agree)


class GatheredBytes(TorchDispatchMode):
    total = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if "allgather" in op.__name__:
            self.total += args[0].nbytes
        return op(*args, **(kwargs or {}))


def gathered_bytes():
    totals, results = [], []
    for has_codes in (False, True):
        torch.manual_seed(0)
        layer, policy = qopt.Linear(WIDTH, 131), MixedPrecisionPolicy(torch.bfloat16)
        fully_shard(layer, mp_policy=policy, reshard_after_forward=True)
        if has_codes:
            qopt.parallel.gather_codes_(layer, recipe.Float8CurrentScaling())
        x = torch.randn(4, WIDTH, requires_grad=True)
        with GatheredBytes() as counter, qopt.autocast():
            (y := layer(x)).sum().backward()
        totals.append(counter.total)
        results.append([y.detach(), x.grad, whole(layer.weight.grad)])
    compare_all(*results)
    assert 0.5 <= totals[1] / totals[0] < 0.51, totals
    with torch.no_grad(), qopt.autocast():
        assert torch.equal(layer(x), y)
    with pytest.raises(qopt.UnsupportedError, match="Call the model inside"):
        layer(x)
    with pytest.raises(qopt.InvalidArgumentError, match="before the model's first call"):
        qopt.parallel.gather_codes_(layer, recipe.Float8CurrentScaling())
    with pytest.raises(qopt.InvalidArgumentError, match="enable_2d_quantization"):
        qopt.parallel.gather_codes_(sharded(2, 1)[0], recipe.MXFP8BlockScaling())


def cut_blocks():
    mesh, x = mesh_of(1, 2)["tp"], torch.randn(32, 64, requires_grad=True)
    plan = {"up": parallel.ColwiseParallel()}
    model = parallel.parallelize_module(nn.ModuleDict({"up": nn.Linear(64, 96)}), mesh, plan)
    message = r"in 'up', sharding the 96 rows .* blocks of {} rows that \[.*e4m3"
    with pytest.raises(qopt.UnsupportedError, match=message.format(128)):
        qopt.quantize_(copy.deepcopy(model), "fp8-block")
    with (
        pytest.raises(qopt.UnsupportedError, match=message.format(32)),
        qopt.autocast(recipe=recipe.MXFP8BlockScaling()),
    ):
        qopt.convert_(model)["up"](x)
    layer = fully_shard(qopt.Linear(64, 96, name="up"))
    qopt.parallel.gather_codes_(layer, RECIPES["mxfp8"])
    with (
        pytest.raises(qopt.UnsupportedError, match="in 'up', sharding 96 rows"),
        qopt.autocast(recipe=RECIPES["mxfp8"]),
    ):
        layer(x)


def quantizers():
    """Ragged shards on both axes, with a NaN on one rank."""
    torch.manual_seed(0)
    x, mesh = torch.randn(63, 63) * torch.rand(63, 1), mesh_of(2, 2)
    x[40, 50] = torch.nan
    rotating = qopt.NVFP4Quantizer(with_rht=True, with_post_rht_amax=True)
    for quantizer in qopt.Float8RowQuantizer(), qopt.Float8CurrentScalingQuantizer(), rotating:
        copies = quantizer(distribute_tensor(x, mesh, [Shard(0), Shard(1)])), quantizer(x)
        for pair in copies, [each.columnwise for each in copies]:
            assert_same_bits(whole(pair[0].dequantize()), pair[1].dequantize(), repr(quantizer))


# ---- Saving and resuming ----


def save(folder):
    model, data, _ = sharded(2, 1)
    steps(model, "delayed", data)
    dcp.save({"model": states.get_model_state_dict(model)}, checkpoint_id=folder / "saved")


def resume(folder):
    model, data, _ = sharded(2, 2)
    state = {"model": states.get_model_state_dict(model)}
    dcp.load(state, checkpoint_id=folder / "saved")
    states.set_model_state_dict(model, state["model"])
    actual = steps(model, "delayed", data, seeds=[3])
    compare_all(actual, in_one_process("delayed")[2:], assert_sums_agree)

    # All of it on rank 0, into a model whose names have a wrapper's prefix.
    options = states.StateDictOptions(full_state_dict=True, cpu_offload=True)
    full, other = states.get_model_state_dict(model, options=options), network()
    options = states.StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    states.set_model_state_dict(nn.parallel.DistributedDataParallel(other), full, options=options)
    for role, state in other[2].scaling.items():
        assert state.scale != 1 and torch.equal(state.data, model[2].scaling[role].data)


# ---- Inference ----


def llama():
    return tiny_llama(WIDTH, heads=8).bfloat16().eval()


@torch.inference_mode()
def generate(model):
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    result = model.generate(torch.tensor([[3, 14, 15, 9]]), max_new_tokens=6, **options)
    return result.sequences, torch.cat(result.logits)


@functools.cache
def tokens_in_one_process(format):
    return generate(qopt.quantize_(llama(), format))


def generation(format, is_quantized_first, *options):
    model, ranks = llama(), dist.get_world_size()
    styles = qopt.parallel if is_quantized_first else parallel
    columns = "self_attn.q", "self_attn.k", "self_attn.v", "mlp.gate", "mlp.up"
    plan = {f"model.layers.*.{name}_proj": styles.ColwiseParallel() for name in columns}
    for name in ("self_attn.o", "mlp.down"):
        plan[f"model.layers.*.{name}_proj"] = styles.RowwiseParallel()
    if is_quantized_first:
        qopt.quantize_(model, format)
    parallel.parallelize_module(model, mesh_of(1, ranks)["tp"], plan)
    if not is_quantized_first:
        qopt.quantize_(model, format)
    if "compiled" in options:
        model.model.layers[0].mlp.compile(backend="qopt", fullgraph=True)

    (tokens, logits), expected = generate(model), tokens_in_one_process(format)
    assert torch.equal(tokens, expected[0])
    assert (logits - expected[1]).norm() < 0.02 * logits.norm()
    layers = [each for each in model.model.modules() if isinstance(each, qopt.QuantizedLinear)]
    assert len(layers) == 7
    for layer in layers:
        codes = layer.weight_data
        assert codes.to_local().untyped_storage().nbytes() * ranks == codes.numel()
        assert not list(layer.parameters())


# ---- Running them ----


def checks(ranks, folder):
    """By name, in the order in which they run."""
    square = [name for name in NAMES if name != "custom"]
    layouts = [(1, 2), (2, 1)] if ranks == 2 else [(2, 2), *[(1, 4), (4, 1)] * IS_THOROUGH]
    found = [(training, name, *layout) for name in NAMES for layout in layouts]
    found += [(training, name, 2, ranks // 2, "codes", "checkpoint") for name in square]
    if ranks == 2:
        found += [(training, name, 1, 2, "sequence", "checkpoint") for name in NAMES]
        found += [(linears_on_shards_of_tokens, name) for name in NAMES]
        found += [(gathered_bytes,), (cut_blocks,), (save, folder), (generation, "fp8", False)]
        found += [(generation, "fp8", True)]
    if IS_THOROUGH:
        found += [(generation, format, first) for format in FORMATS for first in (False, True)]
        found += [(training, name, ranks // 2, 2, "sequence", "compiled") for name in NAMES]
        found += [(training, name, 2, ranks // 2, "codes", "compiled") for name in square]
        found += [(generation, "da8w4", True, "compiled")]
    if ranks == 4:
        found += [(quantizers,), (resume, folder)]
    return {
        " ".join([check.__name__, *(str(each) for each in rest if each is not folder)]): (
            functools.partial(check, *rest)
        )
        for check, *rest in found
    }


def run_rank(rank, ranks, folder):
    store, patience = f"file://{folder}/store{ranks}", timedelta(seconds=180)
    dist.init_process_group("gloo", store, patience, ranks, rank)
    for name, check in checks(ranks, folder).items():
        check()
        if rank == 0:
            print(f"passed on {ranks} ranks: {name}", flush=True)
    dist.barrier()
    dist.destroy_process_group()


def main(folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    warnings.filterwarnings("ignore", "FSDP2-wrapped module")
    torch.set_num_threads(1)  # A fork would lose the other threads.
    for name in NAMES:
        in_one_process(name)
    for format in FORMATS if IS_THOROUGH else ["fp8"]:
        tokens_in_one_process(format)
    for ranks in (2, 4):
        torch.multiprocessing.start_processes(run_rank, (ranks, folder), ranks, start_method="fork")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
