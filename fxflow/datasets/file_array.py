"""An array in a temporary file, for samples that are only read a batch at a time."""

from collections.abc import Callable
from tempfile import TemporaryFile
from typing import Any
from weakref import finalize

import numpy as np
from numpy.typing import NDArray


class FileArray:
    """It supports `len` and indexing, which returns a copy. It is pickled as a NumPy array."""

    def __init__(self, sample_shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype = (0, *sample_shape), dtype
        self._file = TemporaryFile()  # noqa: SIM115
        finalize(self, self._file.close)

    def append_samples(self, x: NDArray) -> None:
        self._file.write(np.ascontiguousarray(x, self.dtype).data)
        self._file.flush()
        self.shape = (len(self) + len(x), *self.shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> NDArray:
        if isinstance(key, slice) and key.step not in (None, 1) and range(len(self))[key]:
            # A page fault maps the neighboring pages too, which would be most of the file.
            return np.stack([self[index] for index in range(len(self))[key]])
        # Each access has its own mapping, so that the pages it touches do not stay resident.
        mapped = np.memmap(self._file, self.dtype, "r", shape=self.shape)
        return np.array(mapped[key])

    def __reduce__(self) -> tuple[Callable[..., NDArray], tuple[NDArray]]:
        return np.asarray, (self[:],)
