"""The recipes beside the floor, plain readers and, if it is given, the Smart Pixels script."""

from benchmarks import inputs
from benchmarks.comparison import Comparison, Contender, daskshard_command, program
from benchmarks.measuring import run
from benchmarks.programs import baselines

PIXELS = ["--recipe", "smartpixels", "--log-compress", "--standardize", "--transpose", "0,2,3,1"]
GZIP = ["--compression", "gzip"]


def pixel_files(settings):
    return settings.input("pixels", inputs.pixels, settings.scaled(24, 2))


def radio_frames(settings, rows):
    return settings.input(f"radioml-{rows}", inputs.radioml, rows)


def radioml_command(settings, rows, *options):
    folder = radio_frames(settings, rows)
    lists = ["--train-indexes", folder / "train.csv", "--test-indexes", folder / "test.csv"]
    words = [folder / "frames.hdf5", "-o", settings.out, "--recipe", "radioml", *lists, *options]
    return daskshard_command("build", *words)


def _pixel_dataset(folder, source, *options):
    run(daskshard_command("build", source.ready(), "-o", folder, *PIXELS, *options))


def _beside(ours, others, needs=None):
    """Return daskshard's command, held against each of the others."""
    return [
        Contender("daskshard", ours, against=tuple([name] for name in others), needs=needs),
        *(Contender(name, command, ours=False, needs=needs) for name, command in others.items()),
    ]


def _script(settings, function, *arguments):
    if not settings.script:
        return {}
    command = program(function, settings.script, *arguments, python=settings.script_python)
    return {"the script": command}


def pixel_build(settings, slices):
    source, listed, out = pixel_files(settings), ",".join(map(str, slices)), settings.out
    ours = daskshard_command("build", source, "-o", out, *PIXELS, "--time-slices", listed)
    others = {
        "the floor": program(baselines.floor, source, listed, out),
        "pandas.read_parquet": program(baselines.pandas_read, source, listed),
        **_script(settings, baselines.script_build, source, listed, out),
    }
    yield Comparison(f"Smart Pixels, {len(slices)} slices", _beside(ours, others))


def pixel_epoch(settings, kind):
    dataset = settings.input("pixel-dataset", _pixel_dataset, pixel_files(settings))
    ours = program(baselines.generator_epoch, "daskshard", dataset, kind)
    others = _script(settings, baselines.generator_epoch, dataset, kind)
    if kind == "plain":
        others["tf.data"] = program(baselines.tf_data_epoch, dataset)
    contenders = _beside(ours, others, needs="tensorflow")
    yield Comparison(f"A {kind} epoch of Smart Pixels", contenders, "printed")


def gzip(settings):
    source = pixel_files(settings)
    build = daskshard_command("build", source, "-o", settings.out, *PIXELS, *GZIP)
    yield Comparison("Smart Pixels, 20 slices, with gzip", _beside(build, {}))
    dataset = settings.input("pixel-dataset-gzip", _pixel_dataset, source, *GZIP)
    epoch = program(baselines.generator_epoch, "daskshard", dataset, "plain")
    yield Comparison("An epoch of that", _beside(epoch, {}, needs="tensorflow"), "printed")


def radioml(settings):
    rows = settings.scaled(200_000, 1000)
    source = radio_frames(settings, rows)
    others = {"h5py's read": program(baselines.hdf5_read, source)}
    yield Comparison(f"radioml, {rows:,} frames", _beside(radioml_command(settings, rows), others))


def brain2text(settings):
    source = settings.input("brain2text", inputs.brain2text, 6, settings.scaled(180, 6))
    ours = daskshard_command("build", source, "-o", settings.out, "--recipe", "brain2text")
    others = {"h5py's read": program(baselines.hdf5_read, source)}
    yield Comparison("brain2text", _beside(ours, others))


def aerosol(settings):
    days = settings.scaled(365, 10)
    source = settings.input("aerosol", inputs.aerosol, days)
    ours = daskshard_command("build", source, "-o", settings.out, "--recipe", "aerosol")
    others = {"xarray's read": program(baselines.netcdf_read, source)}
    yield Comparison(f"aerosol, {days} days", _beside(ours, others))
