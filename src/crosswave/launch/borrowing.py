"""Views of other libraries' arrays that serve for one launch.

DLPack takes tens of microseconds a tensor. NumPy's and PyTorch's arrays are read directly instead, and since
their allocators reuse addresses, the views are remembered. They own nothing: the caller holds the arrays.
"""

import ctypes
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from crosswave import dtypes
from crosswave.launch.constants import Memo
from crosswave.runtime import View, as_stream, as_view
from crosswave.runtime.memory import Buffer

Borrower = Callable[[Any, Any], View]
"""From an array and the launch's `stream=`."""

_WIDEST_ELEMENT = max(dtype.itemsize for dtype in dtypes.ALL)

_views: Memo[Hashable, Any] = Memo()
_models: Memo[Hashable, View] = Memo()

# NumPy's C interface fixes the data pointer as the first field. `array.ctypes.data` takes a microsecond.
_DATA_OFFSET = object.__basicsize__
_word_at = ctypes.c_size_t.from_address


def borrower_for(kind: type) -> Borrower:
    """Subclasses may mean something else by the same attributes, so they go through their own protocol."""
    if kind is np.ndarray:
        return _borrow_numpy
    if kind is getattr(sys.modules.get("torch"), "Tensor", None):
        return _borrow_torch
    return as_view


def _remember(array: Any, stream: Any, address: int, layout: Hashable) -> View:
    """The first array of each layout and alignment goes the long way, which checks it."""
    model_key = layout, address % _WIDEST_ELEMENT
    model = _models.get(model_key) or _models.keep(model_key, _unowned(as_view(array, stream), address))
    return _views.keep((address, layout), _unowned(model, address))


def _unowned(model: Any, address: int) -> View:
    buffer = Buffer(model.device, address, None, model.buffer.readonly)
    return View(buffer, 0, model.shape, model.strides, model.dtype)


def _borrow_numpy(array: np.ndarray, stream: Any) -> View:
    address = _word_at(id(array) + _DATA_OFFSET).value
    layout = array.shape, array.strides, array.dtype, array.flags.writeable
    return _views.get((address, layout)) or _remember(array, stream, address, layout)


def numpy_shortcut() -> dict[str, Callable[..., Any]]:
    """What a warm launch uses in place of the borrower. It compiles for this processor."""
    from crosswave.runtime.cpu.native import header_reader

    header = header_reader()

    def remember(array: np.ndarray) -> tuple[View, np.dtype]:
        # The header names the dtype by its address, which must not pass to another.
        return _views.keep(header(array), (_borrow_numpy(array, None), array.dtype))

    return {"header": header, "remembered": _views.get, "remember": remember}


def _borrow_torch(tensor: Any, stream: Any) -> View:
    try:
        address, ordinal = tensor.data_ptr(), tensor.get_device()
        layout = tensor.shape, tensor.stride(), tensor.dtype, ordinal
    except RuntimeError:  # It has no plain memory, and DLPack will say why.
        return as_view(tensor, stream)
    if (
        not address
        or tensor.requires_grad
        or tensor.is_neg()
        or (tensor.dtype.is_complex and tensor.is_conj())
    ):
        return as_view(tensor, stream)
    view: Any = _views.get((address, layout)) or _remember(tensor, stream, address, layout)
    if ordinal >= 0:
        buffer = view.buffer
        buffer.stream = queue = (
            buffer.device.current_stream() if stream is None else as_stream(buffer.device, stream)
        )
        if queue._handle != sys.modules["torch"]._C._cuda_getCurrentRawStream(ordinal):
            return as_view(tensor, stream)  # DLPack makes our stream wait for PyTorch's.
    return view
