from daskshard.core.wording import counted


def test_a_count_takes_its_nouns_plural():
    nouns = ["row", "batch", "branch", "pass", "class", "epoch"]
    plurals = ["rows", "batches", "branches", "passes", "classes", "epochs"]
    assert [counted(1200, noun) for noun in nouns] == [f"1,200 {noun}" for noun in plurals]
    assert counted(1, "pass") == "1 pass"
