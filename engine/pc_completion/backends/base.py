"""The backend interface."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from pc_completion.errors import CompletionError
from pc_completion.networks.base import PARTIAL, TensorShapes

NamedArrays = dict[str, np.ndarray]


class Backend(ABC):
    """Runs one network on one device. The shapes are per sample, as the network declares them."""

    name: str
    input_shapes: TensorShapes
    output_shapes: TensorShapes

    def infer(self, inputs: Mapping[str, np.ndarray]) -> NamedArrays:
        """Run the network on a batch of any size, including 0.

        Args:
            inputs: (B, *input_shapes[name]) arrays, converted to float32. Points are in the model frame.
                `partial` is required. Omitting another input is equivalent to passing zeros.

        Returns:
            A new float32 array (B, *output_shapes[name]) for every output.

        Raises:
            CompletionError: an input has an unknown name or an unexpected shape, or the backend is closed.
        """
        arrays = self._validate_inputs(inputs)
        batch_size = len(arrays[PARTIAL])
        outputs = {
            name: np.empty((batch_size, *shape), np.float32) for name, shape in self.output_shapes.items()
        }
        self._infer_into(arrays, outputs)
        return outputs

    @abstractmethod
    def close(self) -> None:
        """Release the device, its memory and any threads. Repeated calls have no effect."""

    @abstractmethod
    def _infer_into(self, inputs: NamedArrays, outputs: NamedArrays) -> None:
        """Fill `outputs` from validated `inputs`, which may lack optional names."""

    def _validate_inputs(self, inputs: Mapping[str, np.ndarray]) -> NamedArrays:
        if PARTIAL not in inputs or not inputs.keys() <= self.input_shapes.keys():
            raise CompletionError(
                f"inputs has the names {list(inputs)}, expected '{PARTIAL}' and no names other than "
                f"{list(self.input_shapes)}"
            )
        # torch.from_numpy rejects negative strides and warns about read-only arrays.
        arrays = {name: np.require(array, np.float32, ["C", "W"]) for name, array in inputs.items()}
        for name, array in arrays.items():
            expected_shape = (*arrays[PARTIAL].shape[:1], *self.input_shapes[name])
            if array.shape != expected_shape:
                raise CompletionError(f"input '{name}' has shape {array.shape}, expected {expected_shape}")
        return arrays
