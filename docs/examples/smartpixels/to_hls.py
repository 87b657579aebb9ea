"""Convert the regression network with hls4ml, and hold its C simulation against QKeras.

It needs hls4ml and g++, and the inputs of `regression-3s` exported as bench/X.dat.
"""

import argparse
import subprocess
import sys

import hls4ml
import numpy as np
from qkeras.utils import load_qmodel

import daskshard

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("integer_bits", type=int, help="of X, from `daskshard report regression`")
bits = parser.parse_args().integer_bits

model = load_qmodel("regression.h5", compile=False)
test = daskshard.load("regression-3s")
expected = np.concatenate([model.predict_on_batch(batch["X"]) for batch in test])
np.savetxt("bench/qkeras.dat", expected)

config = hls4ml.utils.config_from_keras_model(model, granularity="name", backend="Vivado")
layers = config["LayerName"]
layers["pixels"]["Precision"]["result"] = f"ap_fixed<{bits},{bits}>"  # levels are whole numbers
# Left to itself, hls4ml gives a mean its input's type, and leaves the outputs unrounded.
for name in ("y_profile", "x_profile"):
    layers[name]["Precision"]["result"] = f"ap_fixed<{bits + 4},{bits}>"
layers["labels"]["Precision"]["result"] = "ap_fixed<8,2,AP_RND_CONV,AP_SAT>"
hls4ml.converters.convert_from_keras_model(
    model,
    hls_config=config,
    backend="Vivado",
    output_dir="hls",
    input_data_tb="bench/X.dat",
    output_data_tb="bench/qkeras.dat",
).write()

# Vivado's C simulation is this test bench, which needs no more than a C++ compiler.
compiler = ["g++", "-O2", "-std=c++11", "-Ifirmware/ap_types", '-DWEIGHTS_DIR="firmware/weights"']
sources = ["myproject_test.cpp", "firmware/myproject.cpp"]
subprocess.run([*compiler, *sources, "-o", "csim"], cwd="hls", check=True)
subprocess.run(["./csim"], cwd="hls", check=True, stdout=subprocess.DEVNULL)

difference = np.abs(np.loadtxt("hls/tb_data/csim_results.log") - expected)
# The test bench prints six digits. An output's last bit is worth 1/64.
wrong = np.count_nonzero(difference > 1e-5)
print(
    f"{wrong} of {difference.size} outputs differ; the largest difference is {difference.max():g}"
)
sys.exit(bool(wrong))
