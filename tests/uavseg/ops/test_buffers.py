import torch

from uavseg.ops.buffers import copy_buffer


def test_copy_buffer_keeps_old_value_for_compiled_backward():
    buffer = torch.tensor([1.0, 2.0])
    weights = torch.ones(2, requires_grad=True)

    @torch.compile(fullgraph=True, backend="aot_eager_decomp_partition")
    def run_step():
        loss = (weights * copy_buffer(buffer)).sum()
        buffer.add_(10)
        return loss

    run_step().backward()
    assert weights.grad.tolist() == [1, 2] and buffer.tolist() == [11, 12]
