"""`fields`, `fraction`, `cache` and `global_batch_size` together, through every adapter."""

import pytest

import daskshard
from tests.loading.adapters.training import keras_fit, load, order, orders

pytestmark = pytest.mark.filterwarnings("error::daskshard.DaskshardWarning")

OPTIONS = {"fields": ["x", "row"], "fraction": 0.5, "global_batch_size": 10}
RANK = {"rank": 2, "world_size": 3}


@pytest.fixture
def loader(folder, tmp_path):
    return load(folder, cache=tmp_path / "cache", **OPTIONS, **RANK)


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs the torch extra")


@pytest.mark.parametrize("adapter", ["to_keras", "to_tensorflow"])
def test_keras_trains_on_the_loaders_rows(folder, loader, adapter):
    assert list(next(iter(getattr(loader, adapter)()))) == ["x", "row"]
    assert keras_fit(getattr(loader, adapter)("x", "row")) == orders(folder, **OPTIONS, **RANK)
    with pytest.raises(daskshard.UsageError, match="Batches have no field 'steps'"):
        getattr(loader, adapter)("steps")


@pytest.mark.parametrize(("rank", "rows"), [(0, 4), (2, 3)])
def test_tf_data_knows_the_size_of_a_ranks_full_batches(folder, rank, rows):
    with pytest.warns(daskshard.DaskshardWarning, match="leaves 2 of 32 rows out"):
        loader = load(folder, rank=rank, world_size=3, drop_remainder=True, **OPTIONS)
    dataset = loader.to_tensorflow("x")
    assert dataset.element_spec.shape.as_list() == [rows, 3]
    assert [len(x) for x in dataset] == [rows] * 3


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_torch_workers_share_the_cache_and_resume_within_an_epoch(folder, loader, torch, start):
    dataset, plain = loader.to_torch(), load(folder, **OPTIONS, **RANK)
    options = {"num_workers": 2, "multiprocessing_context": start, "timeout": 200}
    batches = list(torch.utils.data.DataLoader(dataset, None, sampler=range(1, 4), **options))
    assert list(batches[0]) == ["x", "row"]
    assert order(batches) == order(plain.iterate(start=1))


def test_a_torch_sampler_that_deals_whole_global_batches_gets_a_warning(folder, torch):
    with pytest.warns(daskshard.DaskshardWarning, match="2 times global_batch_size rows"):
        torch.utils.data.DistributedSampler(load(folder, **OPTIONS).to_torch(), 2, 0)
    dataset = load(folder, rank=1, world_size=2, **OPTIONS).to_torch()
    assert list(torch.utils.data.DistributedSampler(dataset, 2, 1, shuffle=False)) == [0, 1, 2, 3]
