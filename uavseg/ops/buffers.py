"""Reading a buffer in a step that also updates it."""

import torch
from torch import Tensor


@torch.library.custom_op("uavseg::copy_buffer", mutates_args=())
def copy_buffer(buffer: Tensor) -> Tensor:
    """Return a copy that the backward pass can read after the buffer has been updated in place.

    The compiler would drop a ``clone``, or repeat it in the backward pass. It cannot see into this operator.
    """
    return buffer.clone()


copy_buffer.register_fake(torch.empty_like)
