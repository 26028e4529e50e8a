"""The code of a registered model. MLflow copies this file into the model, so it must not import Funnel."""

import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel


def sample_secure_noise(shape: tuple[int, ...]) -> torch.Tensor:
    """Return standard normal noise from the operating system's entropy. Predictable noise can be cancelled."""
    integers = np.frombuffer(os.urandom(4 * math.prod(shape)), np.uint32)
    noise: torch.Tensor = torch.special.ndtri(torch.tensor((integers + 0.5) / 2**32))
    return noise.float().view(shape)


class LinkModel(PythonModel):
    """`predict` is Bob's decoder for the input `received`, and otherwise Alice's encoder."""

    _skip_type_hint_validation = True  # private to MLflow; the inputs are arrays, which type hints cannot describe

    def load_context(self, context: Any) -> None:
        bundle_directory = Path(context.artifacts["bundle"])
        self.manifest = json.loads((bundle_directory / "link.json").read_bytes())
        self.encoder, self.decoder = (
            torch.export.load(bundle_directory / f"{name}.pt2").module() for name in ("encoder", "decoder")
        )

    def predict(self, context: Any, model_input: Any, params: Any = None) -> Any:
        arrays = model_input if isinstance(model_input, dict) else {"images": model_input}
        if "received" in arrays:
            return self.decode(**arrays)
        if set(arrays) != (names := set(self.manifest["encoder_inputs"]) - {"noise"}):
            raise MlflowException.invalid_parameter_value(f"pass {sorted(names)} to encode, or ['received'] to decode")
        inputs = {name: torch.tensor(array, dtype=torch.float32) for name, array in arrays.items()}
        if "noise" in self.manifest["encoder_inputs"]:
            codeword_shape = self.manifest["antennas"], self.manifest["symbols"], 2
            inputs["noise"] = sample_secure_noise((len(inputs["images"]), *codeword_shape))
        with torch.no_grad():
            return self.encoder(*(inputs[name] for name in self.manifest["encoder_inputs"])).numpy()

    def decode(self, received: Any, **side_inputs: Any) -> Any:
        """Return the images for the signal `received`, `[B, symbols, 2]`, and any other inputs of the decoder."""
        arrays = {"received": received, **side_inputs}
        if set(arrays) != set(names := self.manifest["decoder_inputs"]):
            raise MlflowException.invalid_parameter_value(f"pass {names} to decode")
        with torch.no_grad():
            return self.decoder(*(torch.as_tensor(arrays[name], dtype=torch.float32) for name in names)).numpy()


set_model(LinkModel())
