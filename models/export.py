"""Converts a link to `torch.export` and ONNX programs, which run without Funnel."""

import io
import logging
import os
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.export.passes import move_to_device_pass

from funnel.core.errors import InputError
from funnel.core.seeding import create_generator
from funnel.models.device import CPU
from funnel.models.link import Link

ONNX_TOLERANCE = 1e-3
ONNX_OUTPUT_NAMES = {"encoder": "codewords", "decoder": "images"}


def save_programs(link: Link, directory: Path, onnx: bool = False) -> None:
    """Write `encoder.pt2` and `decoder.pt2` for a frozen `link` on the CPU and, if `onnx`, their ONNX equivalents."""
    # A program may retain its example inputs, so they are random and never a user's images.
    example_inputs, test_inputs = (link.build_example_inputs(size, create_generator(0, CPU)) for size in (2, 3))
    for name, module in link.networks.named_children():
        program = _export_program(module, tuple(example_inputs[name].values()))
        if onnx:
            _save_onnx(program, module, test_inputs[name], directory / f"{name}.onnx")
        program.example_inputs = None
        torch.export.save(program, buffer := io.BytesIO())  # given a path, it reports a full disk as an assertion
        (directory / f"{name}.pt2").write_bytes(buffer.getbuffer())


def load_program(path: Path, device: torch.device) -> nn.Module:
    """Load the program at `path`. This can execute any code that the file contains."""
    try:
        program = torch.export.load(path)
    except Exception as error:
        raise InputError(f"{path} is not a program that PyTorch {torch.__version__} can load: {error}") from error
    return move_to_device_pass(program, device).module().requires_grad_(False)


def _export_program(module: nn.Module, inputs: tuple[Tensor, ...]) -> ExportedProgram:
    shapes = torch.export.ShapesCollection()
    for tensor in inputs:
        shapes[tensor] = {0: Dim.DYNAMIC}
    program = torch.export.export(module.to(memory_format=torch.contiguous_format), inputs, dynamic_shapes=shapes)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it contains source paths
    return program


def _save_onnx(program: ExportedProgram, module: nn.Module, test_inputs: dict[str, Tensor], path: Path) -> None:
    """Write `program` to `path`, and verify that the file computes the same as `module` for `test_inputs`."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
        from onnx_ir.passes.common import ClearMetadataAndDocStringPass
    except ImportError as error:
        raise InputError("`onnx` needs the extra 'onnx', which is not installed") from error
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    onnx_program = torch.onnx.export(
        program, input_names=list(test_inputs), output_names=[ONNX_OUTPUT_NAMES[path.stem]], verbose=False
    )
    assert onnx_program is not None
    ClearMetadataAndDocStringPass()(onnx_program.model)  # the metadata contains source paths
    onnx_program.save(path)
    (output,) = onnxruntime.InferenceSession(path).run(None, {name: x.numpy() for name, x in test_inputs.items()})
    torch.testing.assert_close(torch.tensor(output), module(*test_inputs.values()), atol=ONNX_TOLERANCE, rtol=0)
