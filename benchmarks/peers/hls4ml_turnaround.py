"""Times hls4ml's conversion, compilation and prediction.

Arguments: MODEL SAMPLES WORK_DIRECTORY IO_TYPE STRATEGY.
"""

import json
import sys
import time

import hls4ml
import numpy as np
from onnx import helper
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.transformation.channels_last import ConvertToChannelsLastAndClean
from qonnx.transformation.gemm_to_matmul import GemmToMatMul
from qonnx.util.cleanup import cleanup_model

path, samples, work_directory, io_type, strategy = sys.argv[1:]
x = np.ascontiguousarray(np.load(samples).transpose(0, 2, 3, 1))
timestamps = [time.perf_counter()]


def record_time():
    timestamps.append(time.perf_counter())


# Its ONNX reader needs a fixed batch, no Gemm, and attributes that ONNX lets a model leave out.
# The softmax is removed, since fxflow leaves that to the host.
model = ModelWrapper(path)
softmax = model.graph.node.pop()
model.graph.output[0].name = softmax.input[0]
for port in (*model.graph.input, *model.graph.output):
    port.type.tensor_type.shape.dim[0].dim_value = 1
for node in model.graph.node:
    defaults = {"Conv": {"strides": [1, 1], "dilations": [1, 1], "group": 1}}
    defaults |= {"AveragePool": {}, "MaxPool": {}}
    if node.op_type in defaults:
        present = {attribute.name for attribute in node.attribute}
        missing = {"pads": [0, 0, 0, 0], **defaults[node.op_type]}
        node.attribute.extend(
            helper.make_attribute(k, v) for k, v in missing.items() if k not in present
        )
    if node.op_type == "Gemm" and len(node.input) == 2:
        node.op_type = "MatMul"
        model.set_initializer(node.input[1], model.get_initializer(node.input[1]).T.copy())
        del node.attribute[:]
model = cleanup_model(cleanup_model(model).transform(GemmToMatMul()))
# qonnx moves only a MaxPool to channels-last, so mean pools are relabelled for that pass.
has_mean_pools = bool(model.get_nodes_by_op_type("AveragePool"))
for node in model.get_nodes_by_op_type("AveragePool"):
    node.op_type = "MaxPool"
model = cleanup_model(model.transform(ConvertToChannelsLastAndClean(make_input_channels_last=True)))
for node in model.get_nodes_by_op_type("MaxPool") if has_mean_pools else ():
    node.op_type = "AveragePool"

# Weights and activations get 8 bits, and it sizes the sums itself.
config = hls4ml.utils.config_from_onnx_model(
    model, granularity="name", backend="Vitis", default_precision="fixed<8,1,RND,SAT>"
)
config["Model"]["Strategy"] = strategy
for name, layer in config["LayerName"].items():
    if name.startswith("Relu") or "Pool" in name:
        layer["Precision"]["result"] = "ufixed<8,4,RND,SAT>"
config["LayerName"][model.graph.input[0].name]["Precision"]["result"] = "ufixed<8,0,RND,SAT>"
hls_model = hls4ml.converters.convert_from_onnx_model(
    model, hls_config=config, output_dir=work_directory, backend="Vitis", io_type=io_type
)
record_time()
hls_model.compile()
record_time()
y = hls_model.predict(x)
record_time()
result = {"version": hls4ml.__version__, "wall": np.diff(timestamps).tolist()}
print(json.dumps(result | {"classes": y.argmax(axis=1).tolist()}))
