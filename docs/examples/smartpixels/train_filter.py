"""Train a small QKeras classifier on the dataset `filter`, and write the benchmark's files."""

import argparse
import json
from pathlib import Path

import keras
import pandas as pd
from qkeras import QActivation, QDense, quantized_bits, quantized_relu

import daskshard

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=30)
parser.add_argument("--batch-size", type=int, default=1024)
options = parser.parse_args()
keras.utils.set_random_seed(0)


def dense(units):
    weights = quantized_bits(5, 1, alpha=1)
    return QDense(units, kernel_quantizer=weights, bias_quantizer=weights)


model = keras.Sequential(
    [
        keras.Input((14,)),
        dense(128),
        QActivation(quantized_relu(10, 3)),
        dense(3),
        keras.layers.Softmax(),
    ]
)
train = daskshard.load("filter", "train", batch_size=options.batch_size, shuffle=True)
rate = keras.optimizers.schedules.CosineDecay(0.01, options.epochs * len(train))
model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", ["accuracy"])
model.fit(train.to_keras(x="X", y="y"), epochs=options.epochs, shuffle=False, verbose=2)
model.save("filter.h5")

test = daskshard.load("filter", "test")
tables = []
for batch in test:
    probabilities = model.predict_on_batch(batch["X"])
    origin = test.origin(batch["id"])
    table = pd.DataFrame(probabilities, columns=["p0", "p1", "p2"])
    table.insert(0, "pred", test.restore("y", probabilities.argmax(axis=1)))
    table.index = [f"{Path(file).stem}:{row}" for file, row in origin[["file", "row"]].to_numpy()]
    tables.append(table)

folder = Path("results/filter/test")
folder.mkdir(parents=True, exist_ok=True)
pd.concat(tables).to_csv(folder / "predictions_example.csv", index_label="sample_id")
descriptor = {
    "track": "asic",
    "n_params": model.count_params(),
    "adc_thresholds": [400, 1600, 2400],
    "y0_bits": 6,
}
(folder / "descriptor_example.json").write_text(json.dumps(descriptor))
