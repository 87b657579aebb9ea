"""The package has the shape that docs/architecture.md shows. import-linter holds the layers."""

import ast
import functools
import graphlib
import re

import pytest

from tests.support import ROOT

PACKAGE = ROOT / "daskshard"


@functools.cache
def modules():
    """Each module's syntax tree, by its name."""
    return {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
            path.read_text()
        )
        for path in PACKAGE.rglob("*.py")
    }


def imports_of(name):
    """All that a module imports, also within functions and for type checkers."""
    for node in ast.walk(modules()[name]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                member = f"{node.module}.{alias.name}"
                yield member if member in modules() else node.module


def importers_of(pattern):
    return {name for name in modules() if any(re.match(pattern, i) for i in imports_of(name))}


@pytest.mark.slow
def test_no_files_import_each_other_in_a_circle():
    graph = {name: set(imports_of(name)) & modules().keys() for name in modules()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(modules())


@pytest.mark.slow
def test_one_module_knows_how_batches_ride_in_dask_dataframes():
    assert importers_of(r"dask\.dataframe") == {"daskshard.engine.frames"}
    in_engine = {name for name in importers_of("pandas") if name.startswith("daskshard.engine")}
    assert in_engine == {"daskshard.engine.frames"}


def test_one_module_below_the_recipes_imports_the_generators_format():
    importers = importers_of(r"daskshard\.format\.generator")
    own_or_above = r"daskshard\.(format\.generator|recipes|compat)\b"
    below = {name for name in importers if not re.match(own_or_above, name)}
    assert below == {"daskshard.format.descriptions"}


def test_tests_mirror_the_package():
    for folder in (path.parent.relative_to(PACKAGE) for path in PACKAGE.rglob("__init__.py")):
        assert any((ROOT / "tests" / folder).glob("test_*.py")), folder


def test_the_architecture_page_names_the_top_level_and_only_paths_that_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    top = [f"{path.parent.name}/" for path in PACKAGE.glob("*/__init__.py")]
    top += [path.name for path in PACKAGE.glob("[!_]*.py")]
    assert [name for name in top if name not in page] == []
    paths = re.findall(r"`([\w/]+(?:\.py|\.md|\.txt|/))`", page)
    assert paths
    paths.remove("daskshard/")
    assert [
        path for path in paths if not ((PACKAGE / path).exists() or (ROOT / path).exists())
    ] == []
