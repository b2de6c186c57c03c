"""TorchRec's own loader, model and converter: train_torchrec.py OUTPUT SIZES RAW_DAY."""

import json
import sys
from itertools import islice

import torch
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
from torchrec.datasets.criteo import (
    DEFAULT_CAT_NAMES,
    BinaryCriteoUtils,
    InMemoryBinaryCriteoIterDataPipe,
)
from torchrec.models.dlrm import DLRM, DLRMTrain

output, listed, raw_day = sys.argv[1:]
sizes = list(map(int, listed.split(",")))
BinaryCriteoUtils.tsv_to_npys(raw_day, "dense.npy", "sparse.npy", "labels.npy")


def batches(stage, days):
    paths = (
        [f"{output}/day_{n}_{kind}.npy" for n in days] for kind in ("dense", "sparse", "labels")
    )
    return InMemoryBinaryCriteoIterDataPipe(stage, *paths, 256, 0, 1, hashes=sizes)


def held_out_loss():
    with torch.no_grad():
        return torch.stack([model(batch)[0] for batch in batches("val", [23])]).mean().item()


torch.manual_seed(0)
tables = [
    EmbeddingBagConfig(size, 16, name, feature_names=[name])
    for name, size in zip(DEFAULT_CAT_NAMES, sizes, strict=True)
]
model = DLRMTrain(DLRM(EmbeddingBagCollection(tables), 13, [64, 16], [64, 1]))
optimizer, before, steps = torch.optim.Adagrad(model.parameters(), 0.02), held_out_loss(), 0
for batch in islice(batches("train", range(23)), 100):
    optimizer.zero_grad()
    model(batch)[0].backward()
    optimizer.step()
    steps += 1
print(json.dumps({"steps": steps, "before": before, "after": held_out_loss()}))
