"""What would have changed the data, and isn't followed, is an error. Nothing else is."""

import re
import textwrap
import warnings

import numpy as np
import pytest

import daskshard
from daskshard import DaskshardWarning, UsageError, compat
from daskshard.compat import v2, v2p5
from tests.generator_scripts import assert_close, charges_of, logarithm, scales_of, write_folder

V2, V2P5, V3 = (module.OptimizedDataGenerator for module in (v2, v2p5, compat))
pytestmark = pytest.mark.filterwarnings("error::daskshard.DaskshardWarning")


@pytest.fixture
def charges(one_file):
    return charges_of(one_file[1])


@pytest.fixture
def loaded(one_file, charges, tmp_path):
    folder = write_folder(tmp_path / "old", one_file[1], charges, scales_of(charges))
    return lambda cls, **options: cls(load_from_tfrecords_dir=folder, **options)


@pytest.mark.parametrize(
    ("cls", "keywords", "fix"),
    [
        (V3, {"min_threshold": 0}, "compat.v2p5"),
        (V3, {"max_treshold": 900}, "compat.v2p5"),
        (V3, {"data_directory_path": "a"}, "dataset_base_dir"),
        (V3, {"labels_directory_path": "a"}, "dataset_base_dir"),
        (V3, {"scaling_list": np.array([75, 18.75])}, "labels_scale"),
        (V3, {"load_roi": True}, "Tensor"),
        (V3, {"to_standardise": True}, "'to_standardize'"),
        (V3, {"log_compress": True}, "'log_compression'"),
        (V3, {"shufle": True}, "'shuffle'"),
        (V2, {"log_compression": False}, "compat.v2p5, which has it"),
        (V2, {"labels_scale": [1, 2, 3, 4]}, "compat.v2p5, which has it"),
        (V2P5, {"custom_standardization": True, "dataset_mean": 1}, "from daskshard.compat,"),
    ],
)
def test_an_argument_for_creating_is_refused_only_then(
    created, loaded, charges, tmp_path, cls, keywords, fix
):
    with pytest.raises(UsageError, match=fix):
        created(cls, **keywords)
    assert not (tmp_path / "out").exists()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*and ignores it")  # of a misspelling
        assert_close(loaded(cls, **keywords)[0][0], charges)


@pytest.mark.parametrize(
    ("cls", "keywords", "fix"),
    [
        (V3, {"quantise": True}, "'quantize'"),
        (V3, {"noise": [0, 80, 0.5]}, "compat.v2p5"),
        (V3, {"digitize": True, "digitize_threshold": [1, 2, 3]}, "'digitize_thresholds'"),
        (V2, {"noise": [0, 80]}, "compat.v2p5"),
        (V2, {"digitize": True}, "compat.v2p5, which has it"),
    ],
)
def test_an_argument_for_loading_is_always_refused(loaded, cls, keywords, fix):
    with pytest.raises(UsageError, match=fix):
        loaded(cls, **keywords)


@pytest.mark.slow
def test_values_that_change_nothing_pass(created):
    idle = {"noise": -1, "min_threshold": None, "max_threshold": np.inf, "load_roi": False}
    idle |= {"log_compression": True, "digitize": False, "digitize_thresholds": np.arange(3)}
    idle |= {"custom_standardization": False, "dataset_mean": np.ones(1), "scaling_list": None}
    expected = created(V2, "plain")[0][0]
    assert np.array_equal(created(V2, **idle)[0][0], expected)
    unknown = {"quantise": False, "workers": 4, "val_batch_size": 9, "filetype": "parquet"}
    with pytest.warns(DaskshardWarning, match="ignores it") as caught:
        assert np.array_equal(created(V2, **unknown)[0][0], expected)
    assert sum("ignores it" in str(warning.message) for warning in caught) == len(unknown)


class Noisy:
    def prepare_batch_data(self, batch_index):
        X, y = super().prepare_batch_data(batch_index)
        return X + 1, y


def program_in(error):
    return textwrap.dedent(str(error.value).split("\n\n", 1)[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cls", "options"),
    [(V2, {"select_contained": True}), (V2P5, {"noise": [0, 9], "log_compression": False})],
)
def test_the_program_for_an_override_builds_the_same_folder_with_a_step(
    created, loaded, charges, client, tmp_path, cls, options
):
    class Mixed(Noisy, cls):
        pass

    options = {**options, "shuffle": True}
    with pytest.raises(UsageError, match="Mixed overrides prepare_batch_data") as error:
        created(Mixed, **options)
    plain = daskshard.load(created(cls, "plain", **options).tfrecords_dir)

    def built_by(program):
        with client.as_current():
            exec(program, {})
        assert Mixed(load_from_tfrecords_dir=tmp_path / "out").shuffle
        return daskshard.load(tmp_path / "out")

    program = program_in(error)
    raised = built_by(program.replace('"X": batch["X"]', '"X": batch["X"] + 1'))
    np.testing.assert_allclose(raised[0]["X"] - plain[0]["X"], 1, atol=1e-3)
    noisy = built_by(re.sub(r"job = .* mine, .*\n.*\n# ", "", program))
    electrons = noisy.restore("X", noisy[0]["X"]) - plain.restore("X", plain[0]["X"])
    assert electrons.std() == pytest.approx(80, rel=0.03)


def test_the_program_for_a_scaling_of_ones_own_leaves_out_ours(created, charges, client, tmp_path):
    class Own(V2):
        def standardize(self, x):
            return x

    with pytest.raises(UsageError, match="It comes as logarithms") as error:
        created(Own, to_standardize=True, batch_size=len(charges))
    with client.as_current():
        exec(program_in(error), {})
    assert_close(daskshard.load(tmp_path / "out")[0]["X"], logarithm(charges))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("serialize_example", {}),
        ("build_batch_metadata", {}),
        ("standardize", {"to_standardize": True}),
        ("get_best_batch_size", {"optimize_batch_size": True}),
    ],
)
def test_a_method_that_is_assigned_to_the_class_is_refused(created, monkeypatch, name, options):
    monkeypatch.setattr(V3, name, lambda *arguments: None, raising=False)
    with pytest.raises(UsageError, match=f"overrides {name}"):
        created(V2, **options)


def test_a_parser_of_ones_own_is_refused_with_a_class_that_works(loaded, charges):
    class Parsing(V2):
        def _parse_tfrecord_fn(self, example):
            return example

    with pytest.raises(UsageError, match="overrides _parse_tfrecord_fn") as error:
        loaded(Parsing)
    names = {}
    exec(program_in(error).replace("return X,", "return -X,"), names)
    generator = loaded(names["Changed"])
    assert isinstance(generator, V2)
    assert_close(generator[0][0], -charges)
    generator._parse_tfrecord_fn = print
    with pytest.raises(UsageError, match="overrides _parse_tfrecord_fn"):
        generator[0]


def test_overrides_that_the_script_would_not_call_or_that_we_do_call_work(created, charges):
    class Mine(V3, Noisy):  # the script's own method would win over this mixin's
        def __init__(self, **options):
            self.min_threshold, self.ends = 1, 0
            super().__init__(**options)

        def standardize(self, x):
            raise AssertionError

        def map_to_levels(self, x):
            return 10 * super().map_to_levels(x)

        def __getitem__(self, index):
            X, y = super().__getitem__(index)
            return X + self.min_threshold, y

        def on_epoch_end(self):
            self.ends += 1

    generator = created(Mine, digitize=True, batch_size=200)
    generator.on_epoch_end()
    assert generator.ends == 1
    assert_close(generator[0][0], 10 * np.digitize(charges, [400, 1000, 2000]) + 1)
