from concurrent.futures import ThreadPoolExecutor

from daskshard.display.progress import Progress, Stage


def test_a_unit_that_runs_again_is_counted_once_from_any_thread():
    progress = Progress()
    progress.begin("write", 200, "shards")

    def finish(shard):
        progress.advance("write", shard, rows=3, nbytes=10, dropped={"not finite": 2})

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(finish, [*range(100)] * 3))
    stage = progress.stages["write"]
    assert (stage.done, stage.rows, stage.bytes) == (100, 300, 1000)
    assert progress.dropped == {"not finite": 200}


def test_a_new_stage_ends_the_last_and_counts_its_own_units():
    progress = Progress()
    progress.begin("summarize", 5, "pieces")
    progress.advance("summarize", 0, rows=7)
    progress.begin("write", 4, "shards", resumed=2)
    progress.advance("summarize", 1, rows=7)  # a report that comes late
    progress.advance("write", 0)
    before, running = progress.stages.values()
    assert (before.done, before.rows, running.done) == (5, 7, 3)
    assert before.ended
    assert not running.ended


def test_listeners_hear_of_each_change():
    progress, heard = Progress(), []
    progress.begin("write", 3, "shards")
    progress.listeners.append(lambda state: heard.append(state.stages["write"].done))
    for shard in (0, 0, 1):
        progress.advance("write", shard)
    progress.end()
    assert heard == [1, 2, 3]


def test_the_time_left_follows_from_this_attempts_units_alone():
    times = {"started": 100.0, "ended": 110.0}
    assert Stage("shards", 20, done=12, resumed=10, **times).seconds_left == 40
    assert Stage("shards", 20, done=10, resumed=10, **times).seconds_left is None
