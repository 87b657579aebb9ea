"""Train a small QKeras network on the dataset `regression`, and write the benchmark's files."""

import argparse
import json
from pathlib import Path

import keras
import pandas as pd
from keras.layers import AveragePooling2D, Concatenate, Flatten
from qkeras import QActivation, QDense, quantized_bits, quantized_relu

import daskshard

LABELS = ["x-midplane", "y-midplane", "cotAlpha", "cotBeta"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=30)
parser.add_argument("--batch-size", type=int, default=1024)
options = parser.parse_args()
keras.utils.set_random_seed(0)


def dense(units, name=None):
    weights = quantized_bits(8, 1, alpha=1)
    return QDense(units, kernel_quantizer=weights, bias_quantizer=weights, name=name)


pixels = keras.Input((16, 16, 2), name="pixels")
y_profile = AveragePooling2D((1, 16), name="y_profile")(pixels)
x_profile = AveragePooling2D((16, 1), name="x_profile")(pixels)
values = Concatenate()([Flatten()(y_profile), Flatten()(x_profile)])
for units in (28, 24):
    values = QActivation(quantized_relu(8, 2))(dense(units)(values))
model = keras.Model(pixels, QActivation(quantized_bits(8, 1, alpha=1))(dense(4, "labels")(values)))

train = daskshard.load("regression", "train", batch_size=options.batch_size, shuffle=True)
val = daskshard.load("regression", "val").to_keras(x="X", y="y")
rate = keras.optimizers.schedules.CosineDecay(0.01, options.epochs * len(train))
model.compile(keras.optimizers.Adam(rate), "mse")
batches = train.to_keras(x="X", y="y")
model.fit(batches, validation_data=val, epochs=options.epochs, shuffle=False, verbose=2)
model.save("regression.h5")

steps = daskshard.read_job("regression.yaml").steps
descriptor = {
    "track": "asic",
    "n_params": model.count_params(),
    "slices": [0, 19],
    "thresholds": next(step.thresholds for step in steps if step.type == "digitize"),
    "weight_bits": 8,
    "activation_bits": 8,
}
for name in ("3s", "2s"):
    test = daskshard.load(f"regression-{name}")
    tables = []
    for batch in test:
        origin = test.origin(batch["id"])
        ids = [f"{Path(file).stem}:{row}" for file, row in origin[["file", "row"]].to_numpy()]
        predictions = test.restore("y", model.predict_on_batch(batch["X"]))
        tables.append(pd.DataFrame(predictions, index=ids, columns=LABELS))
    folder = Path("results/regression", name)
    folder.mkdir(parents=True, exist_ok=True)
    pd.concat(tables).to_csv(folder / "predictions_example.csv", index_label="sample_id")
    (folder / "descriptor_example.json").write_text(json.dumps(descriptor))
