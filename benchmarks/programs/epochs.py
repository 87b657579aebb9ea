"""Time a reader of `readers`, check what it gave, and print the seconds."""

import json
import time

from benchmarks.programs import readers


def row_digests(x):
    """Return a sum of each row's bits."""
    import numpy as np

    return np.asarray(x).reshape(len(x), -1).view("u4").sum(1, dtype="u4")


def _check_values(x, numbers, shape, digests):
    assert tuple(x.shape) == (len(numbers), *shape), "a batch has the wrong shape"
    assert (row_digests(x) == digests[numbers]).all(), "a row has the wrong values"


def second_epoch(reader, store, shape, digest_file):
    """The first epoch fills the page cache, and is the one whose values are checked."""
    import numpy as np

    shape, digests = tuple(json.loads(shape)), np.load(digest_file)
    batches = getattr(readers, reader)(store, shape)
    for x, numbers in batches(0):
        _check_values(x, numbers, shape, digests)

    order, count = np.zeros(len(digests), "i4"), 0
    start = time.perf_counter()
    for _, numbers in batches(1):
        order[count : count + len(numbers)] = numbers
        count += len(numbers)
    seconds = time.perf_counter() - start

    assert (order[1:] < order[:-1]).any(), "the rows aren't shuffled"
    order.sort()
    each_once = count == len(order) and (order == np.arange(count, dtype="i4")).all()
    assert each_once, "rows are lost or repeated"
    print(seconds)


def first_batch(reader, store, shape, digest_file, since):
    """The clock starts before the reader's `imports`, NumPy among them, or before `opening`."""
    shape, starts = tuple(json.loads(shape)), {"imports": time.perf_counter()}
    batches = getattr(readers, reader)(store, shape)
    starts["opening"] = time.perf_counter()
    epoch = batches(0)
    x, numbers = next(epoch)
    seconds = time.perf_counter() - starts[since]

    import numpy as np

    _check_values(x, numbers, shape, np.load(digest_file))
    print(seconds)


def gigabyte_of_windows(store, order, length):
    """Print the seconds that an epoch takes for each GB that it gives. Length 0 is plain rows."""
    from daskshard import load
    from daskshard.samplers import Windows

    for _ in load(store):  # fills the page cache
        pass
    sampler = Windows(int(length)) if int(length) else None
    start = time.perf_counter()
    loader = load(store, shuffle=order == "shuffled", sampler=sampler)
    given = sum(values.nbytes for batch in loader for values in batch.values())
    print((time.perf_counter() - start) / (given / 1e9))
