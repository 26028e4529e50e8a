"""Runs a training step as a CUDA graph. The networks are so small that kernel launches would otherwise dominate."""

from collections.abc import Callable

import torch
from torch import Tensor

WARM_UP_STEPS = 3  # eager steps, in which optimisers and libraries allocate their state

type StepFunction = Callable[..., Tensor]


class CudaGraphStep:
    """Captures the kernels of `step` once, and then replays them with one launch.

    `step` must take tensors of fixed shapes, never synchronise with the device, draw random numbers only from
    `generator`, and keep each value that changes between calls, such as a learning rate, in a tensor.
    """

    def __init__(self, step: StepFunction, generator: torch.Generator | None):
        self.step, self.call_count = step, 0
        # cuBLAS has one workspace for each stream, so graphs that replay concurrently must each be captured on their
        # job's stream. Capture is not allowed on the default one.
        self.stream, self.graph = torch.cuda.current_stream(), torch.cuda.CUDAGraph()
        if self.stream == torch.cuda.default_stream():
            self.stream = torch.cuda.Stream()
        if generator:
            self.graph.register_generator_state(generator)

    def __call__(self, *inputs: Tensor) -> Tensor:
        self.call_count += 1
        if self.call_count <= WARM_UP_STEPS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                output = self.step(*inputs)
            self.stream.synchronize()
            return output
        if self.call_count == WARM_UP_STEPS + 1:
            self.static_inputs = [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                self.static_output = self.step(*self.static_inputs)
        for static_input, tensor in zip(self.static_inputs, inputs, strict=True):
            static_input.copy_(tensor)
        self.graph.replay()
        return self.static_output.clone()


def capture_step(step: StepFunction, device: torch.device, generator: torch.Generator | None = None) -> StepFunction:
    """Return `step` as a CUDA graph if `device` is a GPU, and unchanged otherwise."""
    return CudaGraphStep(step, generator) if device.type == "cuda" else step
