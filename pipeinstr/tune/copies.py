"""Copies a call's arguments. Only known kinds of value are copied, so that none of the program's code is run."""

from __future__ import annotations

import copy
import sys
from typing import Any

_UNCHANGING = (str, bytes, int, float, complex, bool, type(None))
_UNCHANGING_CLASSES = ("torch:dtype", "torch:device", "numpy:generic", "numpy:dtype", "pathlib:PurePath")
_MAPPINGS = (
    "collections:OrderedDict",
    "transformers.tokenization_utils_base:BatchEncoding",
    "transformers.feature_extraction_utils:BatchFeature",
)
_SETTINGS = ("transformers.generation.configuration_utils:GenerationConfig", "re:Pattern")
_MAX_DEPTH = 8
_BYTES_PER_OBJECT = 64
OTHER_DEVICE = "only a model on the CPU, or a torch model that is all on one CUDA device, is replayed"


class CannotCopy(Exception):
    """Its message says why, and holds no value."""


def is_a(value: object, *classes: str) -> bool:
    """Each class is `module:name`. One whose module is not loaded has no instances."""
    for target in classes:
        module, _, name = target.partition(":")
        cls = getattr(sys.modules.get(module), name, None)
        if isinstance(cls, type) and issubclass(type(value), cls):
            return True
    return False


class Copier:
    """Makes copies of up to `limit` bytes in all."""

    def __init__(self, limit: int = sys.maxsize) -> None:
        self.size = 0
        self.has_gpu_tensors = False
        self._limit = limit

    def copy(self, value: Any, depth: int = 0) -> Any:
        self._make_room(_BYTES_PER_OBJECT)
        if depth > _MAX_DEPTH:
            raise CannotCopy("its inputs are nested too deeply to copy")
        if type(value) in _UNCHANGING:
            self._make_room(sys.getsizeof(value))
            return value
        if type(value) in (list, tuple):
            return type(value)([self.copy(element, depth + 1) for element in value])
        if type(value) is dict or is_a(value, *_MAPPINGS):
            return {key: self.copy(element, depth + 1) for key, element in value.items()}
        if is_a(value, *_UNCHANGING_CLASSES):
            return value
        if is_a(value, *_SETTINGS):
            return copy.deepcopy(value)
        return self._copy_data(value)

    def _copy_data(self, value: Any) -> Any:
        if is_a(value, "torch:Tensor"):
            if not value.is_cpu:
                self._check_on_gpu(value)
            self._make_room(value.numel() * value.element_size())
            return value.detach().clone()
        if is_a(value, "numpy:ndarray"):
            self._make_room(value.nbytes)
            return value.copy(order="K")
        if is_a(value, "pandas:DataFrame", "pandas:Series"):
            self._make_room(int(value.size) * _BYTES_PER_OBJECT // 4)
            return value.copy()
        if is_a(value, "scipy.sparse:spmatrix", "scipy.sparse:sparray"):
            self._make_room(16 * value.nnz)
            return value.copy()
        if is_a(value, "PIL.Image:Image"):
            return self._copy_image(value)
        if is_a(value, "xgboost.core:DMatrix"):
            self._make_room(16 * value.num_nonmissing())
            # A new one each time, since a booster remembers its predictions for a matrix that it has seen.
            names = {"feature_names": value.feature_names, "feature_types": value.feature_types}
            return sys.modules["xgboost"].DMatrix(value.get_data(), **names)
        raise CannotCopy(f"its arguments hold a {type(value).__name__}, which cannot be copied safely")

    def _check_on_gpu(self, tensor: Any) -> None:
        """The copy stays on the device, since bringing it to the host would wait."""
        if not tensor.is_cuda:
            raise CannotCopy(OTHER_DEVICE)
        if sys.modules["torch"].cuda.is_current_stream_capturing():
            raise CannotCopy("it is recorded in a CUDA graph, of which a copy would become a part")
        self.has_gpu_tensors = True

    def _copy_image(self, image: Any) -> Any:
        self._make_room(4 * image.width * image.height)
        if not getattr(image, "tile", None):
            return image.copy()
        # It has not been read yet. Reading it here would move that time, and any error, out of the program's call.
        if not image.filename or image.tell():
            raise CannotCopy("its arguments hold an image that has not been read yet")
        with sys.modules["PIL.Image"].open(image.filename) as again:
            return again.copy()

    def _make_room(self, size: int) -> None:
        self.size += size
        if self.size > self._limit:
            raise CannotCopy("its inputs are too large to keep")
