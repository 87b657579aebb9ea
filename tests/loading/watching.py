"""What a loader reads."""

import numpy as np

from daskshard.loading import stored


def watch_records(monkeypatch):
    """Return a list that gains the number of each record that is read from now on."""
    read, spans = [], stored._Indexes.spans

    def watched(indexes, records, shards):
        read.extend(np.ravel(records).tolist())
        return spans(indexes, records, shards)

    monkeypatch.setattr(stored._Indexes, "spans", watched)
    return read
