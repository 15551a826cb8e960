"""PyTorch's convolution, with `cudnn.benchmark` enabled."""

from typing import Any

from tcbench.core.implementation import Allocated, Arrays, Prepared
from tcbench.families.convolution.problem import Convolution
from tcbench.vendor.pytorch import import_torch, view_as_tensor


def prepare_torch(problem: Convolution, arrays: Arrays) -> Prepared:
    torch = import_torch()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = problem.precision == "tf32"
    tensors = {name: view_as_tensor(getattr(arrays, name)) for name in problem.operands}
    # PyTorch reads only the shape and the layout of the operand whose gradient is requested.
    image, filters, result = tensors.values()
    geometry = (problem.stride, problem.padding, problem.dilation, False, (0, 0), problem.groups)
    output_mask = (problem.output_name == "dx", problem.output_name == "dw", False)

    def compute_output() -> Any:
        if problem.direction == "forward":
            return torch.convolution(image, filters, None, *geometry)
        gradients = torch.ops.aten.convolution_backward(result, image, filters, None, *geometry, output_mask)
        return gradients[output_mask.index(True)]

    compute_output()  # the first call runs cuDNN's algorithm search
    return Prepared(
        {"cudnn.benchmark on": lambda: Allocated((tensors[problem.output_name], compute_output()))}
    )
