"""Methods of a user's own that the script would call, and that we never do."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import daskshard
from daskshard.compat._call import noise_numbers
from daskshard.compat._creating import Creation, noise_seed
from daskshard.core.declarations import as_data
from daskshard.core.storage.urls import redact
from daskshard.errors import UsageError

_WHEN_LOADING = ("_parse_tfrecord_fn", "load_metadata")
_WHEN_CREATING = (
    *("prepare_batch_data", "serialize_example", "_bytes_feature", "save_metadata"),
    *("process_file_parallel", "_process_file_single", "save_batches_sequentially"),
    *("save_single_batch", "build_batch_metadata", "_build_batching_plan"),
)
_AT_LOAD_INSTEAD = """\
    from {module} import OptimizedDataGenerator

    class Changed(OptimizedDataGenerator):
        def __getitem__(self, index):
            X, y = super().__getitem__(index)
            return X, y  # change them here"""


class Members(NamedTuple):
    """Our class, and the members that it was defined with."""

    cls: type
    own: Mapping[str, Any]


def has(generator: object, ours: Members, name: str) -> bool:
    """Tell whether a program has put a method in the place of the script's."""
    # A mixin that comes after our class would have lost to the script's method too.
    for holder in (generator, *type(generator).__mro__):
        if name in vars(holder):
            return vars(holder)[name] is not ours.own.get(name)
        if holder is ours.cls:
            break
    return False


def check_loading(generator: object, ours: Members) -> None:
    """Refuse a generator with a method of its own that the script calls to load a folder."""
    if cause := _cause(generator, ours, _WHEN_LOADING):
        modules = (cls.__module__ for cls in type(generator).__mro__ if issubclass(cls, ours.cls))
        module = next(name for name in modules if name.startswith(ours.cls.__module__))
        raise UsageError(
            f"{cause} Set attributes after `super().__init__`, and change batches like this:\n\n"
            + _AT_LOAD_INSTEAD.format(module=module)
        )


def check_creating(generator: object, ours: Members, creation: Creation) -> None:
    """Refuse a generator with a method of its own that the script calls to create this folder."""
    call = creation.call
    only_if = {
        "standardize": call.to_standardize,
        "get_best_batch_size": call.optimize_batch_size,
        "_sample_noise": call.stores_noise and noise_numbers(call.noise),
    }
    names = [*_WHEN_CREATING, *(name for name, called in only_if.items() if called)]
    if cause := _cause(generator, ours, names):
        if has(generator, ours, "standardize"):  # whose step takes the place of our scaling
            creation = creation.unscaled()
        raise UsageError(
            f"{cause} Write what it does as a step, as below, and then open the folder with "
            f"load_from_tfrecords_dir:\n\n{_program(creation)}"
        )


def _cause(generator: object, ours: Members, names: Iterable[str]) -> str | None:
    if found := [name for name in names if has(generator, ours, name)]:
        return (
            f"{type(generator).__name__} overrides {' and '.join(found)}, which daskshard never "
            "calls, so the batches would lack that change."
        )
    return None


def _program(creation: Creation) -> str:
    """Return a program that builds the same folder, with one more step."""
    call, job = creation.call, creation.job
    defaults = inspect.signature(daskshard.recipes.smartpixels).parameters
    options = [
        f"{name}={_literal(value)}"
        for name, value in creation.options.items()
        if as_data(value) != as_data(defaults[name].default)
    ]
    arguments = ", ".join([_literal(call.dataset_base_dir), *options])
    same_steps = list(job.steps) == list(creation.recipe_steps)
    earlier = "*job.steps" if same_steps else ", ".join(map(_step_code, job.steps))
    seed = noise_seed(job.seed, creation.inputs) + 1
    lines = [
        "from dataclasses import replace",
        "import daskshard",
        "from daskshard import steps",
        "",
        f"# Change X here. It comes as {_units(creation.options)}, zeros too.",
        'mine = steps.Function(lambda batch: {**batch, "X": batch["X"]})',
        f"job = daskshard.recipes.smartpixels({arguments})",
        f'job = replace(job, steps=[{earlier}, mine, steps.Cast("X", "float32")])',
        "# Or, in the place of that line, noise in electrons on the raw charges:",
        f'# job = replace(job, steps=[steps.GaussianNoise("X", 80, seed={seed}), {earlier}])',
    ]
    if job.shuffle:
        layout = f"replace(job.layout, metadata={job.layout.metadata!r})"
        lines.append(f"job = replace(job, layout={layout})")
    lines.append(f"daskshard.build(job, {_literal(call.tfrecords_dir)}, overwrite=True)")
    return "\n".join(f"    {line}".rstrip() for line in lines)


def _units(options: Mapping[str, Any]) -> str:
    values = "logarithms of the charges" if options["log_compress"] else "charges"
    return f"standardized {values}" if options["standardize"] else values


def _step_code(step: object) -> str:
    options = (f"{name}={value!r}" for name, value in as_data(step).items() if name != "type")
    return f"steps.{type(step).__name__}({', '.join(options)})"


def _literal(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(_literal, value))}]"
    return repr(redact(os.fspath(value)) if isinstance(value, (str, os.PathLike)) else value)
