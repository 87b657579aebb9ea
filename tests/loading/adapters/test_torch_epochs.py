"""Which epoch each pass of PyTorch and Lightning gets, in one process."""

import pytest

import daskshard
from tests.loading.adapters.training import data_loader, lightning_fit, load, order, orders

pytestmark = pytest.mark.filterwarnings("error::daskshard.DaskshardWarning")


@pytest.fixture(autouse=True)
def torch():
    return pytest.importorskip("torch", reason="needs the torch extra")


@pytest.fixture
def lightning():
    return pytest.importorskip("lightning", reason="needs the test-frameworks extra")


@pytest.mark.slow
@pytest.mark.parametrize("workers", [None, 0, 2])
def test_lightning_counts_the_epochs_and_resumes(folder, tmp_path, lightning, workers):
    def batches():
        dataset = load(folder).to_torch()
        return dataset if workers is None else data_loader(dataset, workers, persistent=True)

    saving = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "saved")
    assert lightning_fit(batches(), enable_checkpointing=True, callbacks=saving) == orders(folder)
    resumed = lightning_fit(batches(), 5, tmp_path / "saved.ckpt")
    assert resumed == orders(folder, [3, 4])
    # A sanity check would take from the very iterator that Lightning has then made for training.
    planning = {"plans": True, "num_sanity_val_steps": 0}
    assert lightning_fit(batches(), 5, tmp_path / "saved.ckpt", **planning) == resumed


def test_lightning_counts_epochs_that_it_cuts_short(folder, lightning):
    found = lightning_fit(data_loader(load(folder).to_torch()), limit_train_batches=1)
    assert found == [rows[:8] for rows in orders(folder)]


def test_under_lightning_an_epoch_that_a_user_sets_comes_first(folder, lightning):
    dataset = load(folder).to_torch()
    dataset.set_epoch(5)
    assert lightning_fit(data_loader(dataset)) == orders(folder, [5, 6, 7])
    found = lightning_fit(data_loader(dataset), on_epoch=lambda n: dataset.set_epoch(2 * n))
    assert found == orders(folder, [0, 2, 4])


def test_behind_a_wrapper_lightning_gets_warnings_whose_lines_help(folder, lightning, torch):
    def wrapped(dataset, **options):
        return data_loader(torch.utils.data.ConcatDataset([dataset]), **options)

    with pytest.warns(daskshard.DaskshardWarning, match=r"set_epoch\(self.current_epoch\)"):
        lightning_fit(wrapped(load(folder).to_torch()))
    dataset = load(folder).to_torch()
    assert lightning_fit(wrapped(dataset), on_epoch=dataset.set_epoch) == orders(folder)

    dataset = load(folder, world_size=2).to_torch()
    sampler = torch.utils.data.DistributedSampler(range(len(dataset)), 2, 0)  # as Lightning adds
    with pytest.warns(daskshard.DaskshardWarning, match="use_distributed_sampler=False"):
        lightning_fit(wrapped(dataset, sampler=sampler), on_epoch=dataset.set_epoch)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loop_that_sets_no_epoch_gets_a_warning(folder, workers):
    batches = data_loader(load(folder).to_torch(), workers)
    next(iter(batches))
    first = order(batches)
    with pytest.warns(daskshard.DaskshardWarning, match=r"dataset.set_epoch\(epoch\)"):
        assert order(batches) == first


def test_behind_a_wrapper_a_loop_that_sets_no_epoch_gets_a_warning(folder, torch):
    batches = data_loader(torch.utils.data.Subset(load(folder).to_torch(), range(8)))
    assert order(batches) == order(batches)
    with pytest.warns(daskshard.DaskshardWarning, match=r"dataset.set_epoch\(epoch\)"):
        order(batches)


@pytest.mark.parametrize("persistent", [False, True])
def test_the_loaders_epoch_reaches_workers_behind_a_wrapper(folder, torch, persistent):
    loader = load(folder)
    batches = data_loader(torch.utils.data.ConcatDataset([loader.to_torch()]), 2, persistent)
    for epoch, expected in enumerate(orders(folder)):
        loader.set_epoch(epoch)
        assert order(batches) == expected


def test_a_process_that_has_loaded_another_ranks_rows_is_refused(folder, torch):
    with pytest.raises(daskshard.UsageError, match="Rank 1 has loaded the rows of rank 0"):
        torch.utils.data.DistributedSampler(load(folder, world_size=2).to_torch(), 2, 1)


def test_repeating_an_epoch_on_purpose_gets_no_warning(folder):
    chosen, unshuffled = load(folder).to_torch(), daskshard.load(folder).to_torch()
    chosen.set_epoch(0)
    for dataset in (chosen, unshuffled):
        assert order(data_loader(dataset)) == order(data_loader(dataset))


def test_a_data_loader_may_shuffle_a_ranks_batches(folder):
    loader = load(folder, rank=1, world_size=2)
    assert sorted(order(data_loader(loader.to_torch(), shuffle=True))) == sorted(order(loader))


def test_a_samplers_epoch_and_the_datasets_are_not_added(folder, torch):
    dataset = load(folder).to_torch()
    dataset.set_epoch(5)
    sampler = torch.utils.data.DistributedSampler(dataset, 1, 0, shuffle=False)
    for epoch, expected in enumerate(orders(folder, [5, 6]), 5):
        sampler.set_epoch(epoch)
        assert order(data_loader(dataset, sampler=sampler)) == expected


@pytest.mark.parametrize(("world_size", "replicas"), [(1, 3), (2, 4)])
def test_a_sampler_that_would_repeat_or_miss_rows_gets_a_warning(
    folder, torch, world_size, replicas
):
    dataset = load(folder, world_size=world_size).to_torch()
    with pytest.warns(daskshard.DaskshardWarning, match="give load: rank="):
        torch.utils.data.DistributedSampler(dataset, replicas, 0)
