from dataclasses import replace

from pipeinstr.report import Report


def test_padding_and_small_batches(bm):
    def count():
        for name, amount in {"real tokens": 45, "padded tokens": 100, "empty batch slots": 6}.items():
            bm.count(name, amount)

    bm.op("predict", 0, bm.op("net", 5, count, stage="inference", items=2))()
    assert "55% of the tokens in predict are padding (55 of 100)" in bm.notes()
    assert "hold 2.0 inputs on average, and 75% of the slots" in bm.notes()


def test_a_cold_first_call(bm):
    for ms in (50, 5, 5, 5):
        bm.op("predict", 0, bm.op("net", ms, stage="inference"))()
    assert "cold first call of predict took 50.0 ms, 10.0 times the median" in bm.notes()


def test_a_large_other_and_the_most_that_a_model_could_gain(bm):
    bm.op("predict", 3, bm.op("pre", 5), bm.op("net", 2, stage="inference"))()
    assert "Other is 30% of End-to-End" in bm.notes()
    assert "A faster model would save at most 20%" in bm.report().verdict


def test_more_threads_than_cores(bm):
    bm.op("predict", 0, bm.op("net", 2, stage="inference"))()
    run = bm.report()._run
    [shard] = run.shards
    shard.process = replace(shard.process, cores=4, threads={"torch": 4})
    assert Report(run).notes == []
    run.shards.append(replace(shard, id="another"))
    [note] = Report(run).notes
    assert note.startswith("8 compute threads in 2 processes share 4 cores")
    assert note.endswith("to 2.")
