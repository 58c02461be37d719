"""The public models in $FXFLOW_SHARED, each with a calibration set and a test set.

    for model in zoo.list_models():
        model.quantize(bits=8)

Images stay raw 8-bit pixels wherever `options` can scale them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import fxflow
from benchmarks.common import get_shared_directory
from fxflow.datasets import Dataset, load_data
from fxflow.design import Design

DatasetPair = tuple[Dataset, Dataset]

MNIST_CALIBRATION_SAMPLES = 4000
TEST_SAMPLES = 2000
NORMAL_CALIBRATION_SAMPLES = 2000
NORMAL_TEST_SAMPLES = 20_000  # generated samples are free, and more reduce the sampling error


@dataclass(frozen=True)
class Model:
    """`options` are keywords for `quantize`, `analyze` and `open_model`.

    Without `has_real_data` the samples are random: they exercise the hardware, and show nothing
    about accuracy.
    """

    name: str
    read: Callable[[], DatasetPair]
    options: dict[str, Any]
    classifier: bool = True
    has_real_data: bool = True

    @property
    def path(self) -> Path:
        return next((get_shared_directory() / "models").rglob(f"{self.name}.onnx"))

    @cached_property
    def _sets(self) -> DatasetPair:
        return self.read()

    @property
    def calibration_set(self) -> Dataset:
        return self._sets[0]

    @property
    def test_set(self) -> Dataset:
        return self._sets[1]

    def quantize(self, **options: Any) -> Design:
        """Quantize on the calibration set, and score the design on the test set."""
        options = {"test": self.test_set, **self.options, **options}
        return fxflow.quantize(self.path, self.calibration_set, **options)


def _read_dataset(name: str, limit: int | None = None) -> Dataset:
    return load_data(get_shared_directory() / "data" / name, limit=limit)


def split_dataset(data: Dataset) -> DatasetPair:
    """Shuffled first, since some files are sorted by class."""
    order = np.random.default_rng(0).permutation(len(data))
    return data[order[: len(data) // 2]], data[order[len(data) // 2 :]]


def _resize_images(data: Dataset, side: int) -> Dataset:
    images = (Image.fromarray(x).resize((side, side), Image.Resampling.BILINEAR) for x in data.x)
    return Dataset(np.stack([np.asarray(image) for image in images]), data.y, data.name)


def _load_mnist() -> DatasetPair:
    """Both sets come from MNIST's test images, on which none of the models was trained."""
    calibration_set, test_set = split_dataset(_read_dataset("mnist/t10k-images-idx3-ubyte.gz"))
    return calibration_set[:MNIST_CALIBRATION_SAMPLES], test_set[:TEST_SAMPLES]


def _load_mnist32() -> DatasetPair:
    calibration_set, test_set = _load_mnist()
    return _resize_images(calibration_set, 32), _resize_images(test_set, 32)


def _load_fashion() -> DatasetPair:
    calibration_set, test_set = split_dataset(
        _read_dataset("fashion-mnist/t10k-images-idx3-ubyte.gz")
    )
    return calibration_set[:MNIST_CALIBRATION_SAMPLES], test_set[:TEST_SAMPLES]


def _load_cifar() -> DatasetPair:
    return _read_dataset("cifar10_train5000.npz"), _read_dataset("cifar10_test5000.npz")


def _read_jets() -> DatasetPair:
    return _read_dataset("jet_train50000.npz"), _read_dataset("jet_test20000.npz")


def _split_in_order(name: str) -> DatasetPair:
    """Return the first and second half of a file that is already shuffled."""
    data = _read_dataset(name)
    return data[: len(data) // 2], data[len(data) // 2 :]


def _generate_normal(*shape: int) -> Callable[[], DatasetPair]:
    def generate_sets() -> DatasetPair:
        x = np.random.default_rng(0).standard_normal(
            (NORMAL_CALIBRATION_SAMPLES + NORMAL_TEST_SAMPLES, *shape), np.float32
        )
        data = Dataset(x, None, "standard normal samples")
        return data[:NORMAL_CALIBRATION_SAMPLES], data[NORMAL_CALIBRATION_SAMPLES:]

    return generate_sets


def list_models() -> list[Model]:
    """All but the scikit-learn model, which the importer rejects."""
    pixel_scale = {"scale": 1 / 255}
    return [
        Model("mnist8_cntk", _load_mnist, pixel_scale),
        Model("mnist_lenet5_torch13", _load_mnist32, pixel_scale),
        Model("mnist_cnn_keras2onnx", _load_mnist, pixel_scale),
        Model("mnist_sigmoid_keras2onnx", _load_mnist, pixel_scale),
        Model("mnist_bn_torch20", _load_mnist, {**pixel_scale, "mean": 0.1307, "std": 0.3081}),
        Model("q_mnist_tfc_w2a2_qonnx", _load_mnist, pixel_scale),
        Model("fashion_mlp_tf2onnx", _load_fashion, pixel_scale),
        Model("cifar_resnet8", _load_cifar, {}),
        Model(
            "kws_dscnn",
            lambda: _split_in_order("kws_mfcc_test1000.npz"),
            {"mean": 83, "std": 1 / 0.5847029},
        ),
        Model(
            "ad_autoencoder",
            lambda: split_dataset(_read_dataset("ad_toycar_normal196.npz")),
            {},
            False,
        ),
        Model("vww_mobilenet", lambda: _split_in_order("vww_1000.npz"), pixel_scale),
        Model("jet_mlp_openml", _read_jets, {}),
        Model("jet_mlp_hls4ml", _generate_normal(16), {}, has_real_data=False),
        Model("conv1d_hls4ml", _generate_normal(100, 7), {}, has_real_data=False),
    ]


def get_model(name: str) -> Model:
    return next(model for model in list_models() if model.name == name)
