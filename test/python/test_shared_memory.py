"""Tensors that share memory, in torch.compile."""

import pytest
import torch

import qopt
from torch_checks import compare_all


def test_a_chunk_of_an_updated_input(fast):
    function = fast(lambda x: x.add_(1).chunk(2)[1], strict=False)
    for length, expected in ((4, [3, 4]), (6, [4, 5, 6])):
        x = torch.arange(float(length))
        chunk = function(x)
        assert chunk.tolist() == expected
        assert chunk.data_ptr() == x[length // 2 :].data_ptr()


def test_a_view_of_an_updated_input_that_is_a_view(fast):
    function, x = fast(lambda x, i: x.neg_()[i:], dynamic=True, strict=False), torch.arange(9.0)
    assert function(x[3:], 2).tolist() == [-5, -6, -7, -8]


def test_a_view_of_an_input_that_is_written_through_its_transpose(fast):
    def model(x):
        return x.t().index_copy_(0, torch.arange(1), x.t()[-1:] + 1)[1:]

    x = torch.arange(15.0).view(5, 3)
    compare_all(fast(model, dynamic=True, strict=False)(x.clone()), model(x))


def test_writes_to_inputs_with_and_without_gradients(fast, caplog):
    def model(y, x):
        return y.mul_(y), x[:1].clamp_(1, 1)

    y, x = torch.full((2, 2), 3.0), torch.zeros(2, 2, requires_grad=True).clone()
    fast(model, strict=False)(y, x)
    assert (x.tolist(), y.tolist()) == ([[1, 1], [0, 0]], [[9, 9], [9, 9]])
    assert "loses track" in caplog.text


def test_a_chunk_of_an_updated_input_with_gradients(fast):
    x = torch.zeros(4, requires_grad=True).clone()
    assert fast(lambda x: x.add_(1).split(2)[1], strict=False)(x).data_ptr() == x[2:].data_ptr()
    x = torch.ones(2, 2, requires_grad=True).clone()
    assert (
        fast(lambda x: x.view(-1).zero_().unbind()[0], strict=False)(x).data_ptr() == x.data_ptr()
    )


def test_a_read_stays_before_a_write_that_pytorch_makes(fast):
    def model(x):
        before = x * 2
        return before, x[1:].relu_()[:, 1:]

    ours, theirs = (torch.arange(-12.0, 12).view(4, 6)[:, ::2] for _ in range(2))
    compare_all(fast(model, strict=False)(ours), model(theirs))


def shifted_copy(target, source):
    target.copy_(source * 2)


def read_after_write(target, source):
    target.add_(1)
    return source * 2


@pytest.mark.parametrize("model", [shifted_copy, read_after_write])
@pytest.mark.parametrize("dynamic", [False, True])
def test_inputs_that_come_to_overlap(model, dynamic, fast, caplog):
    function = fast(model, dynamic=dynamic, strict=False)
    function(torch.ones(260), torch.ones(260))
    assert "qopt leaves" not in caplog.text
    for parts in (lambda a: (a[40:], a[:-40]), lambda a: (a[:-40], a[40:])):
        ours, theirs = torch.arange(300.0), torch.arange(300.0)
        actual, expected = function(*parts(ours)), model(*parts(theirs))
        compare_all(
            [ours, ours if actual is None else actual],
            [theirs, theirs if expected is None else expected],
        )
    assert caplog.text.count("shares its memory with another input") == 1


def test_an_overlap_in_training(fast):
    def model(weight, target, source):
        return read_after_write(target, source) * weight

    function, weight = fast(model, strict=False), torch.ones(3, requires_grad=True)
    function(weight, torch.ones(3), torch.ones(3))
    a = torch.zeros(4)
    function(weight, a[1:], a[:-1]).sum().backward()
    assert weight.grad.tolist() == [0, 2, 2]


def test_an_overlap_is_reported_or_refused(fast):
    a = torch.ones(9)
    (fallback,) = qopt.explain(shifted_copy, a[1:], a[:-1]).to_dict()["fallbacks"]
    assert "shares its memory" in fallback["reason"]
    with pytest.raises(qopt.UnsupportedError, match=r"strict is set.*shares its memory"):
        fast(shifted_copy)(a[1:], a[:-1])


def test_neighbours_do_not_overlap(fast):
    function, a = fast(shifted_copy), torch.arange(8.0)
    function(torch.ones(4), torch.ones(4))
    function(a[:4], a[4:])
    assert a.tolist() == [8, 10, 12, 14, 4, 5, 6, 7]


@pytest.mark.parametrize("count", [1, 40])
def test_a_weight_that_overlaps_a_written_input(count, fast):
    model = torch.nn.ParameterList(torch.zeros(6) for _ in range(count)).requires_grad_(False)
    function = fast(lambda model, x: x.add_(1).sum() + sum(model), strict=False)
    apart = torch.ones(2)
    assert [function(model, apart)[0] for _ in range(2)] == [4, 6]
    assert function(model, model[0].data[:2]).tolist() == [3, 3, 2, 2, 2, 2]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (lambda x: (x * 2)[1].as_strided((2,), (1,), 0), [2, 4]),
        (lambda x: (x * 2)[0].as_strided((2,), (4,)), [2, 10]),
        (lambda x: x[1:].select_scatter(x[0], 0, 0).as_strided((2,), (5,), 0), [1, 2]),
    ],
)
def test_as_strided_sees_the_whole_storage(model, expected, dynamic, fast):
    x = torch.arange(1.0, 13).view(3, 4)
    assert fast(model, dynamic=dynamic, strict=False)(x).tolist() == model(x).tolist() == expected


def test_a_returned_view_keeps_its_base(fast):
    row = fast(lambda x: (x * 2)[1])(torch.arange(1.0, 13).view(3, 4))
    assert (row.storage_offset(), row.as_strided((2,), (1,), 0).tolist()) == (4, [2, 4])
