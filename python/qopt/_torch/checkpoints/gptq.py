"""Reads GPTQ and AWQ. Both keep unsigned codes in words, and their matrices inputs first."""

import functools
import re

import torch
from torch import Tensor

from qopt._errors import UnsupportedError
from qopt._torch.checkpoints import stored
from qopt._torch.checkpoints.stored import FLOATS, Adapter, Json, Source, StoredLinear

_WORDS = (torch.int32,)
_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]
"""Where each of eight outputs lies among the nibbles of their word."""


def _scales_and_zeros(
    source: Source, shape: tuple[int, int], size: int, bits: int
) -> tuple[Tensor, Tensor]:
    """The zero points are still in their words."""
    rows, groups = stored.grid(shape, (1, size))
    scales = source.take("scales", FLOATS, [groups, rows])
    return scales.T, source.take("qzeros", _WORDS, [groups, rows * bits // 32])


def _settings_of(name: str, settings: Json) -> Json:
    """GPTQModel's `dynamic` overrides settings for the layers that a pattern matches."""
    for pattern, overrides in (settings.get("dynamic") or {}).items():
        if not pattern.startswith("-:") and re.match(pattern.removeprefix("+:"), name):
            return {**settings, **overrides}
    return settings


def adapter(settings: Json) -> Adapter:
    layout = settings.get("checkpoint_format") or settings.get("format") or "gptq"
    if layout not in ("gptq", "gptq_v2") or settings.get("is_marlin_format"):
        layout = "marlin" if settings.get("is_marlin_format") else layout
        raise UnsupportedError(f"qopt does not read GPTQ in the layout '{layout}'")

    def read(source: Source) -> StoredLinear:
        own = _settings_of(source.name, settings)
        bits, size = own["bits"], max(own.get("group_size", -1), 0)
        if bits not in (4, 8):
            raise source.refusal(f"{bits}-bit codes")
        words = source.take("qweight", _WORDS, [None, None])
        shape = words.shape[1], words.shape[0] * 32 // bits
        scales, zeros = _scales_and_zeros(source, shape, size, bits)
        zeros = stored.bytes_of(zeros)
        zeros = stored.split_nibbles(zeros) if bits == 4 else zeros
        if layout == "gptq":  # The first version stores each zero point less one.
            zeros = (zeros + 1) & ((1 << bits) - 1)
        groups = None
        if source.has("g_idx") or own.get("desc_act"):
            groups = source.take("g_idx", (torch.int32, torch.int64), [shape[1]])
        unsigned = functools.partial(stored.bytes_of, words.T)
        return stored.unsigned_matrix(source, bits, (1, size), unsigned, scales, zeros.T, groups)

    return Adapter(("qweight",), read)


def _awq_codes(words: Tensor) -> Tensor:
    """A byte for each code, with the outputs first."""
    nibbles = stored.split_nibbles(stored.bytes_of(words))
    return nibbles.view(len(nibbles), -1, 8)[..., _AWQ_PLACES].flatten(1).T


def awq_adapter(settings: Json) -> Adapter:
    layout = str(settings.get("version") or settings.get("format") or "gemm").lower()
    if layout != "gemm" or settings["bits"] != 4:
        raise UnsupportedError(
            f"qopt reads AWQ's layout 'gemm' with 4 bits, not '{layout}' with {settings['bits']}"
        )
    size = max(settings["group_size"], 0)

    def read(source: Source) -> StoredLinear:
        words = source.take("qweight", _WORDS, [None, None])
        scales, zeros = _scales_and_zeros(source, (8 * words.shape[1], len(words)), size, 4)

        def unsigned() -> Tensor:
            return stored.join_nibbles(_awq_codes(words))

        return stored.unsigned_matrix(source, 4, (1, size), unsigned, scales, _awq_codes(zeros))

    return Adapter(("qweight",), read)
