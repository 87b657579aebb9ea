"""Which tree and which branches are read."""

import json
import pickle

import numpy as np
import pytest
import uproot

from daskshard import DaskshardError
from daskshard.sources import ROOT
from daskshard.sources.root.trees import SeveralTrees
from tests.sources.root.support import KINDS, add_tree, write, write_trees
from tests.sources.support import as_lists, rows_of, surveyed
from tests.support import invoke_cli

TREES = {
    "Events": {"run": [1, 1, 2], "pt": [0.5, 1.5, 2.5]},
    "meta/All runs": {"run": [1], "weight": [9.0]},
    "Empty": {"none": np.zeros(0)},
}


def error_of(source):
    with pytest.raises(DaskshardError) as raised:
        surveyed(source)
    return str(raised.value)


@KINDS
def test_globs_give_branches_in_the_order_asked_and_each_once(tmp_path, kind):
    names = ["Jet_pt", "MET", "Jet_eta", "jet_phi", "FatJet_pt"]
    path = write(tmp_path / "a.root", {name: [1] for name in names}, kind)
    chosen = surveyed(ROOT(path, ["MET", "Jet_*", "*_pt"])).schema
    assert list(chosen) == ["MET", "Jet_pt", "Jet_eta", "FatJet_pt"]


@KINDS
def test_a_name_that_exists_is_neither_a_glob_nor_an_expression(tmp_path, kind):
    names = [
        "a",
        "b",
        "ab",
        "a0",
        "a*b",
        "a[0]",
        "a+b",
        "a b",
        "a/b",
        "a.c",
        "a:b",
        "/a/",
        "sqrt(a)",
    ]
    path = write(tmp_path / "a.root", {name: [i] for i, name in enumerate(names)}, kind)
    for number, name in enumerate(names):
        assert as_lists(rows_of(ROOT(path, [name]))) == {name: [number]}


def test_a_record_gives_its_members(tmp_path):
    columns = {"jet": [{"pt": 1, "at": {"x": 2}, "nested": [[3]]}], "met": [{"pt": 4}]}
    path = write(tmp_path / "a.root", columns, "RNTuple")
    assert list(surveyed(ROOT(path, ["met", "jet.at"])).schema) == ["met.pt", "jet.at.x"]
    assert "'jet.nested' can't be a field" in error_of(ROOT(path, ["jet"]))
    assert "'jet.nested' can't be a field" in error_of(ROOT(path, ["*nested"]))
    survey = surveyed(ROOT(path, ["j?t"]))
    assert list(survey.schema) == ["jet.pt", "jet.at.x"]
    assert survey.warnings == ["Left out branches that can't be fields: jet.nested."]


def test_a_tree_of_which_nothing_can_be_a_field_is_an_error(tmp_path):
    path = write(tmp_path / "a.root", {"x": [[[1]]]}, "RNTuple")
    assert error_of(ROOT(path)).startswith(f"{path}: 'x' can't be a field: it is jagged below")


@KINDS
def test_a_name_or_a_glob_that_fits_nothing_is_an_error(tmp_path, kind):
    path = write(tmp_path / "a.root", {"Jet_pt": [1]}, kind)
    assert error_of(ROOT(path, ["Jet_ptt"])) == (
        f"{path}: no branch is named 'Jet_ptt'. Did you mean 'Jet_pt'?"
    )
    assert error_of(ROOT(path, ["Jet_pt", "Muon*"])) == (
        f"{path}: no branch fits 'Muon*'. Choose from 'Jet_pt'."
    )


@KINDS
def test_a_sole_tree_is_found_in_a_directory_and_in_its_highest_cycle(tmp_path, kind):
    with uproot.recreate(path := tmp_path / "a.root") as file:
        file["note"] = "no tree"
        for cycle in (1, 2, 3):
            add_tree(file, "a/b:c/Events", {"x": [cycle]}, kind)
    for tree in (None, "a/b:c/Events", "/a/b:c/Events"):
        assert as_lists(rows_of(ROOT(path, tree=tree))) == {"x": [3]}


@KINDS
def test_several_trees_are_listed_with_their_entries(tmp_path, kind):
    source = ROOT(path := write_trees(tmp_path / "a.root", TREES, kind))
    with pytest.raises(SeveralTrees) as raised:
        source.describe(source.locate()[0][0], 2**20, True)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert copy.file == str(path)
    assert str(copy).split("\n") == [
        f"{path} has several trees. Choose one with `tree`, or with a flag:",
        "  --tree Events  # 3 entries",
        "  --tree 'meta/All runs'  # 1 entry",
        "  --tree Empty  # 0 entries",
    ]


def test_only_the_first_of_many_trees_are_listed(tmp_path):
    path = write_trees(tmp_path / "a.root", {f"t{i}": {"x": [1]} for i in range(15)})
    assert error_of(ROOT(path)).endswith("--tree t11  # 1 entry\n  and 3 more.")


def test_fields_that_lie_in_one_tree_choose_it(tmp_path):
    path = write_trees(tmp_path / "a.root", TREES)
    assert as_lists(rows_of(ROOT(path, ["run", "w*"]))) == {"run": [1], "weight": [9]}
    assert error_of(ROOT(path, ["run"])).count("--tree") == 2
    assert "Did you mean 'weight'?" in error_of(ROOT(path, ["wieght"]))
    assert "no branch is named 'rum'" in error_of(ROOT(path, ["pt", "rum"]))


def test_a_missing_tree_is_an_error(tmp_path):
    path = write_trees(tmp_path / "a.root", TREES)
    assert error_of(ROOT(path, tree="events")) == (
        f"{path} has no tree 'events'. Did you mean 'Events'?"
    )
    assert error_of(ROOT(write_trees(path, {}))).startswith(f"{path} holds no TTree or RNTuple.")


@KINDS
def test_a_file_with_an_empty_tree_is_passed_over(tmp_path, kind):
    empty = write(tmp_path / "a.root", {"other": np.zeros(0)}, kind)
    write(tmp_path / "b.root", {"x": [1]}, kind)
    survey = surveyed(ROOT(tmp_path, ["x"]))
    assert (survey.rows, survey.warnings) == (1, [f"Skipped files with no rows: {empty}."])


def test_inspect_shows_each_tree_with_its_option(tmp_path):
    path = write_trees(tmp_path / "a.root", TREES)
    _, events, runs, empty, advice = invoke_cli("inspect", path).stdout.strip().split("\n\n")
    assert events.startswith("--tree Events\n1 root file")
    assert runs.split()[:3] + runs.split()[-2:] == [
        "--tree",
        "'meta/All",
        "runs'",
        "weight",
        "float64",
    ]
    assert empty == "--tree Empty\nNo rows."
    assert f"daskshard init {path} --tree Events > job.yaml" in advice
    choices = json.loads(invoke_cli("inspect", path, "--json").stdout)["choices"]
    assert [(choice["option"], choice.get("rows")) for choice in choices] == [
        ("--tree Events", 3),
        ("--tree 'meta/All runs'", 1),
        ("--tree Empty", None),
    ]
