import pickle
import tracemalloc

import numpy as np

import fxflow
from fxflow.datasets.file_array import FileArray
from fxflow.datasets.schema import DataSchema
from fxflow.importer import open_model
from fxflow.quantization.held_out_samples import load_test_samples
from tests.onnx_nets import OnnxBuilder


def make_model():
    net = OnnxBuilder(300)
    net.Gemm("x", net.make_weights(3, 300), transB=1)
    return net.build_model(), net


def test_blocks_keep_their_labels_and_report_outliers_by_their_index(monkeypatch, caplog):
    monkeypatch.setattr("fxflow.datasets.loader.CHUNK_VALUES", 300 * 25)
    model, net = make_model()
    x, y = net.make_samples(330), np.arange(330) % 3
    x[250, 7] = 1e9
    graph, _ = open_model(model, x[:50])
    samples = load_test_samples((x, y), graph, DataSchema(), [x[:50].min(), x[:50].max()])
    np.testing.assert_array_equal(samples.x[:], np.delete(x, 250, axis=0))
    np.testing.assert_array_equal(samples.y, np.delete(y, 250))
    assert "(index 250)" in caplog.text
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(samples)).x, samples.x[:])


def test_validation_samples_in_a_file_give_the_same_design(tmp_path, monkeypatch):
    model, net = make_model()
    x = net.make_samples(600)
    expected = fxflow.quantize(model, x, min_snr=20, out=tmp_path / "memory")
    monkeypatch.setattr("fxflow.quantization.sample_split.MAX_RESIDENT_BYTES", 0)
    monkeypatch.setattr("fxflow.quantization.sample_split.CHUNK_VALUES", 300 * 70)
    actual = fxflow.quantize(model, x, min_snr=20, out=tmp_path / "file")
    assert actual.summary["judge"] == expected.summary["judge"]
    for name in ("arrays.npz", "samples.npz"):
        assert (actual.folder / name).read_bytes() == (expected.folder / name).read_bytes()


def test_a_file_array_is_sliced_as_a_numpy_array():
    x, stored = np.arange(20.0).reshape(10, 2), FileArray((2,), np.dtype(float))
    stored.append_samples(x)
    for key in np.s_[::3, 1:8:2, ::-1, 5:2:2, 4:]:
        np.testing.assert_array_equal(stored[key], x[key])


def test_memory_does_not_grow_with_the_test_samples(tmp_path, monkeypatch):
    monkeypatch.setattr("fxflow.datasets.loader.CHUNK_VALUES", 1 << 16)
    for module in ("graph.graph", "netlist.netlist"):  # many more batches than threads
        monkeypatch.setattr(f"fxflow.ir.{module}.BATCH_ELEMENTS", 1 << 16)
    model, net = make_model()
    x = net.make_samples(40_000)

    def measure_peak_bytes(sample_count):
        np.save(tmp_path / "test.npy", x[:sample_count])
        tracemalloc.start()
        design = fxflow.quantize(model, x[:100], bits=8, test=tmp_path / "test.npy")
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert design.summary["test"]["samples"] == sample_count
        return peak_bytes

    measure_peak_bytes(100)  # imports
    growth_bytes = measure_peak_bytes(len(x)) - measure_peak_bytes(len(x) // 2)
    assert growth_bytes < 0.5 * x[len(x) // 2 :].nbytes  # the outputs and metrics do grow
