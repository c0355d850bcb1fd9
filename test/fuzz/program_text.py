"""Writes a random PyTorch program: a module, and a script that calls it and changes things.

Tensors hold small whole numbers, so that sums are exact in any order and results must equal
eager's. Operators that round come only at the end.
"""

import contextlib
import dataclasses
import random
import re
from typing import Any

import torch

# In a template, A is any tensor, B one that fits with it, and T a view of A to write through.
# I and J are integers of either sign, N is a positive one, D and E are axes of A, and K is a dtype.
# PyTorch leaves open which of equal elements topk takes, so no gradient goes through it.
VIEWS = """
A[I:]; A[:I]; A[I:J]; A[I::2]; A[..., I:]; A[..., :I]; A[..., I:J:N]; A[I]; A[..., I]; A[:, I:]
A.narrow(D, I, N); A.select(D, I); A.transpose(D, E); A.t(); A.unsqueeze(D); A.squeeze(D)
A.squeeze(); A.flatten(); A.reshape(-1, N); A.view(-1); A.chunk(2, D)[-1]; A.split(N, D)[-1]
A.unbind(D)[0]; A.expand(N, *A.shape); A.detach(); A.contiguous(); A.diagonal(I); A.unfold(D, 2, 1)
A.as_strided((2,), (1,), 0); A.as_strided((2, 2), (1, 2)); A[1]; A[1:]; A[None]; A.movedim(D, E)
"""
COMPUTATIONS = """
A + B; A - B; A * B; A + I; A * I; I - A; A * 2; A + 1; -A; A.abs(); A.relu(); A.sign(); A ** 2
A.maximum(B); A.clamp(I, J); A.clamp(max=I); A > B; A <= I; A == B; A > 256.5; A + 256 > 256.5
torch.where(A > 0, A, B); A.masked_fill(B > 0, I); A.to(K); A.clone(); A.long() // N; A.long() % N
A.long() * I // 3; A.long() << N; A.long() & I; A + I // 2; A + I % 3; A * (I * J); A + A.shape[D]
A.sum(D); A.sum(); A.sum(D, keepdim=True); A.sum(D, dtype=K); A.amax(D); A.argmax(D); A.cumsum(D)
(A > 0).any(D); A.min(D).values; A.flip(D); A.roll(I, D); A.tril(I); A.triu(I); A.diff(dim=D)
torch.cat([A, B], D); torch.stack([A, B], D); A.repeat_interleave(N, D); A.tile(N); A.sort(D).values
F.pad(A, (I, J)); F.pad(A, (N, I), value=3); A.slice_scatter(A[I:] * 2, 0, I); torch.zeros_like(A)
A.select_scatter(A[I] + 1, 0, I); A.slice_scatter(A[I:J] + 1, 0, I, J); torch.full_like(A, I)
torch.arange(I, J + 6); F.pad(A, (I, N, J, I))
torch.arange(I, J - 6, -N); A.new_ones(N, 2); A[torch.arange(A.shape[0]) - 1]
A.index_select(D, torch.arange(A.shape[D]) // 2); A[torch.full((2,), I)]
A.float() @ B.float().mT; A.argsort(dim=D, stable=True); A.detach().topk(N, D)[0]; A.cummax(D)[0]
A.scatter_add(D, (B > 0).long(), B); A.index_add(D, torch.arange(A.shape[D]) // 2, B)
A.shape[D] - I + torch.ones(A[I:].shape); F.max_pool1d(A.float(), N); A.add(B, alpha=I)
"""
UPDATES = """
T.add_(1); T.mul_(2); T.add_(B); T.sub_(I); T.copy_(B); T.copy_(B * 2); T.zero_(); T.fill_(I)
T.neg_(); T.relu_(); T.square_(); T.pow_(2); T.clamp_(I, J); T.masked_fill_(B > 0, I); T.tril_(I)
T.cumsum_(0); T.index_copy_(0, torch.arange(1), T[-1:] + 1); T.__iadd__(B); T.mul_(B)
"""
# These write one input and read the other, so they show whether the two overlap.
CROSSINGS = "x.copy_(y * 2); y.copy_(x + 1); x.add_(y.flip(0)); x.add_(1) * y; y.neg_() + x"
TARGETS = "A; A; A; A; A[I:]; A[:I]; A[I]; A[..., I:J]; A.t(); A[::2]; A.view(-1)"
WEIGHTS = """
self.linear(h); self.linear(h); h @ self.matrix; h * self.vector; h + self.table[:h.shape[0]]
A * self.scale; self.table[I]; self.vector[I:]; self.small(h[:, :4]); self.count + 0; h + self.count
F.embedding(torch.arange(N), self.table)
"""
ROUNDING = """
A / 3; A / N; A * 0.1; A.float().mean(D); A.float().std(D); A.float().softmax(D); A.float().tanh()
F.layer_norm(A.float(), A.shape[-1:]); self.norm(h[:, :4])
"""
CHANGES = """
step(model, torch.optim.AdamW, betas=(0.0, 0.0), eps=0, weight_decay=0, fused=True)
step(model, torch.optim.SGD, fused=True); step(model, torch.optim.SGD, foreach=True)
model.linear.weight.data.add_(1); model.matrix.data.neg_(); model.linear.bias.data[3] += 1
model.table.data[2, 5] += 1; model.vector.detach().numpy()[7] += 1; model.scale.data.add_(1)
model.small.weight.data[1, 2] += 1; model.matrix.data = numbers(40, 40); model.count.data.add_(2)
model.load_state_dict({k: v + 1 for k, v in model.state_dict().items()})
model.norm.train()(numbers(4, 4)), model.norm.eval(); model.table = numbers(40, 40)
"""
LAYOUTS = """
numbers(R, C); numbers(R, C); numbers(R, C); numbers(C, R).t(); numbers(R + 2, C)[2:]
numbers(R, 2 * C)[:, ::2]; numbers(R, C + 3)[:, 1:-2]; numbers(1, C).expand(R, C)
"""
PAIRS = """
pool[2 : 2 + R * C].view(R, C), pool[: R * C].view(R, C)
pool[: R * C].view(R, C), pool[1 : 1 + R * C].view(R, C)
pool[: R * C].view(R, C), pool[: R * C].view(R, C)
pool[: R * C].view(R, C), pool[R * C : 2 * R * C].view(R, C)
pool[: 2 * R * C : 2].view(R, C), pool[1 : 2 * R * C + 1 : 2].view(R, C)
"""
DTYPES = ["float32"] * 6 + ["int64", "int64", "int32", "int8", "bfloat16", "float64", "float16"]
MODES = ["torch.no_grad()"] * 10 + ["torch.inference_mode()"] * 6 + ["torch.enable_grad()"]

PRELUDE = """
import torch
import torch.nn.functional as F

def numbers(*shape, dtype=torch.float32):
    return torch.randint(-4, 5, shape).to(dtype)

def step(model, optimizer, **options):
    for weight in model.parameters():
        weight.grad = numbers(*weight.shape).sign().add(0.5).sign()
    optimizer(model.parameters(), lr=1, **options).step()
    model.zero_grad()

def with_gradients(results, leaves):
    total = sum(it.sum() for it in results if it.requires_grad)
    leaves = [it for it in leaves if it.requires_grad]
    options = {"materialize_grads": True}  # AOTAutograd gives zeros for some unused leaves.
    return results, torch.is_tensor(total) and torch.autograd.grad(total, leaves, **options)

class Weights(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.small = torch.nn.Linear(40, 40), torch.nn.Linear(4, 4)
        self.norm = torch.nn.BatchNorm1d(4).eval()
        self.matrix = torch.nn.Parameter(torch.empty(40, 40))
        self.vector = torch.nn.Parameter(torch.empty(40))
        self.float()
        for weight in self.parameters():
            weight.data = numbers(*weight.shape)
        self.register_buffer("table", numbers(40, 40) * numbers().sign())
        self.register_buffer("scale", numbers())
        self.register_buffer("count", numbers(40) * 0)
"""


def _choices(table: str) -> list[str]:
    return [it.strip() for it in re.split(r"[;\n]", table) if it.strip()]


@dataclasses.dataclass
class Program:
    text: str
    """Defines scenario(compile), after PRELUDE."""
    dynamic: bool | None
    rounds: bool


class _Writer:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.seed, self.pick = seed, self.random.choice
        self.dynamic = self.pick([True] * 7 + [False] * 12 + [None])
        self.mode, self.dtype = self.pick(MODES), self.pick(DTYPES)
        self.has_gradients = self.mode == "torch.enable_grad()"
        self.has_weights, self.has_aliases = self.chance(0.2), self.chance(0.2)
        self.shape = self.pick([2, 3, 4, 5, 6, 7]), self.pick([2, 3, 4, 6, 9, 17, 40])
        self.integers = self.random.randint(-4, 4), self.random.randint(-4, 4)
        self.layouts = self.pick(_choices(LAYOUTS)), self.pick(_choices(LAYOUTS))
        self.scope: dict[str, Any] = {}
        self.tensors, self.body = ["x", "y"], list[str]()

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    # ---- The module ----

    def fill(self, template: str) -> str:
        name = self.tensors[-1] if self.chance(0.5) else self.pick(self.tensors)
        tensor = self.scope[name]
        alike = [it for it in self.tensors if self.scope[it].shape == tensor.shape and it != name]

        def integer() -> str:
            return self.pick(
                ["i", "i", "j", "-i", "i - j", "i + 1", f"{name}.shape[0] - 3", "1", "-2"]
            )

        def axis() -> str:
            return str(self.random.randrange(-tensor.ndim, tensor.ndim) if tensor.ndim else 0)

        words = {
            "A": name,
            "B": self.pick(alike if alike and self.chance(0.8) else self.tensors),
            "I": integer(),
            "J": integer(),
            "N": self.pick(["n", "n", "2", "3"]),
            "D": axis(),
            "E": axis(),
            "K": f"torch.{self.pick(DTYPES)}",
        }
        template = re.sub(r"\bT\b", self.pick(_choices(TARGETS)), template)
        return re.sub(
            r"\b[ABIJNDEK]\b", lambda it: f"({w})" if " " in (w := words[it[0]]) else w, template
        )

    def add(self, table: str) -> None:
        """Adds a statement that eager accepts at the first call, and that keeps numbers small."""
        for _ in range(5):
            name, expression = f"v{len(self.body)}", self.fill(self.pick(_choices(table)))
            with contextlib.suppress(Exception):
                value = self.scope[name] = eval(expression, self.scope)
                if value.numel() <= 4000 and not (value.numel() and value.abs().max() > 2000):
                    self.tensors.append(name)
                    self.body.append(f"{name} = {expression}")
                    return

    def write_body(self) -> bool:
        """Returns whether a result is rounded."""
        tables = [VIEWS] * 4 + [COMPUTATIONS] * 5 + [UPDATES] * (6 if self.has_aliases else 2)
        if self.has_aliases and self.chance(0.5):
            self.add(CROSSINGS)
        for index in range(self.random.randint(2, 4)):
            if self.has_weights and index and self.chance(0.15):
                self.body += ["self.count.add_(1)", "torch._dynamo.graph_break()"]
            elif index and self.chance(0.02):
                self.body.append("torch._dynamo.graph_break()")
            self.add(WEIGHTS if self.has_weights and self.chance(0.6) else self.pick(tables))
        if rounds := self.chance(0.15):
            self.add(ROUNDING)
        used = " ".join(line.partition("=")[2] for line in self.body)
        results = [it for it in self.tensors[2:] if it not in used or self.chance(0.2)]
        self.body.append(f"return [{', '.join(results or ['x + 1'])}]")
        return rounds

    # ---- The script ----

    def change_numbers(self) -> None:
        """Mostly by a little, since what Dynamo compiles again tests no assumption of qopt's."""
        (rows, columns), (i, j) = self.shape, self.integers
        if self.chance(0.75):
            self.shape = rows + self.pick([0, 1, 2]), columns + self.pick([0, 0, 2])
            self.integers = i + self.pick([0, 1 if i > 0 else -1]), j + self.pick([0, 1, -1])
        else:
            self.shape = self.pick([0, 1, 1, rows, 8]), self.pick([columns, columns, 1, 33])
            self.integers = self.pick([i, -i, -3, 0]), self.pick([j, -j, 9])

    def inputs(self, is_first: bool) -> list[str]:
        if self.dynamic is not False and not is_first:
            self.change_numbers()
        x, y = (re.sub(r"\)", ", dtype=dtype)", it, count=1) for it in self.layouts)
        pair = f"{x}, {y}"
        if self.has_aliases and self.chance(0.3 if is_first else 0.7):
            pair = self.pick(_choices(PAIRS))
        lines = [
            f"R, C, i, j, n = {(*self.shape, *self.integers, 2 + self.seed % 2)}",
            "pool, h = numbers(2 * R * C + 2, dtype=dtype), numbers(R, 40)",
            f"x, y = {pair}",
        ]
        if self.dynamic is not False and self.seed % 4:  # Dynamo is slow to trace a view's base.
            lines.append("x, y = x.detach(), y.detach()")
        if self.has_gradients:
            lines += ["leaf = numbers(R, C).requires_grad_()", "x = leaf.clone()"]
        return lines

    def write(self) -> Program:
        default = self.pick(["float32"] * 12 + ["bfloat16", "float64", "float16"])
        made_in = (
            "torch.inference_mode()"
            if "inference" in self.mode and self.chance(0.6)
            else "torch.no_grad()"
        )
        exec(PRELUDE, self.scope)
        self.scope.update(dtype=getattr(torch, self.dtype), self=self.scope["Weights"]())
        calls = [self.inputs(is_first=True)]
        with torch.no_grad():
            exec("\n".join(calls[0]), self.scope)
            rounds = self.write_body()
        for _ in range(2):
            changes = self.random.sample(_choices(CHANGES), 3 * self.has_weights)
            calls.append([*changes, *self.inputs(is_first=False)])

        call = "fast(x, y, h, i, j, n)"
        if self.has_gradients:
            call = f"with_gradients({call}, [leaf, *model.parameters()])"
        script = [
            line for lines in calls for line in (*lines, f"yield {call}, x, y, pool, model.count")
        ]
        lines = [
            "class Model(Weights):",
            "    def forward(self, x, y, h, i, j, n):",
            *(f"        {line}" for line in self.body),
            "",
            "def scenario(compile):",
            f"    torch.manual_seed({self.seed})",
            f"    torch.set_default_dtype(torch.{default})",
            f"    with {made_in}:",
            f"        model, dtype = Model(), torch.{self.dtype}",
            "    fast = compile(model.forward)",
            f"    with {self.mode}:",
            *(f"        {line}" for line in script),
        ]
        return Program("\n".join(lines), self.dynamic, rounds or self.has_gradients)


def write(seed: int) -> Program:
    torch.manual_seed(seed)
    return _Writer(seed).write()
