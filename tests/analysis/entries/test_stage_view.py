import pytest
from support import summary

import pipeinstr
from pipeinstr import ENTRY_POINT_NAME


def test_straight_line(bm):
    predict = bm.op("predict", 1, bm.op("pre", 2), bm.op("net", 5, stage="inference"), bm.op("post", 3))
    for _ in range(3):
        predict()
    detail, rows, operations = bm.gather(2)
    assert detail == [(3, 2, 6, "pre", 2.0, 1.0), (3, 2, 6, "net", 5.0, 2.5), (3, 2, 6, "post", 3.0, 1.5)]
    assert [row[3:5] for row in rows] == list(summary(2, 5, 3, 1).items())
    assert [name for name, _ in operations] == ["pre", "net", "post"]
    assert bm.report().notes == []


def test_inference_operations_may_be_named_afterwards(bm):
    bm.op("predict", 0, bm.op("a", 1), bm.op("b", 2), bm.op("c", 4))()
    assert bm.summary() == summary(7, 0, 0, 0)
    assert "No inference operation" in bm.notes()
    pipeinstr.add_inference_operations("b", "b")
    assert pipeinstr.get_inference_operations() == ["b"]
    assert bm.summary() == summary(1, 2, 4, 0)


def test_operation_called_twice_keeps_its_first_position(bm):
    resize = bm.op("resize", 2)
    bm.op("predict", 0, resize, bm.op("net", 5, stage="inference"), resize, bm.op("post", 1))()
    assert bm.detail() == [("resize", 4), ("net", 5), ("post", 1)]
    assert bm.summary() == summary(4, 5, 1, 0)


@pytest.mark.parametrize("skipped_in", [0, 1])
@pytest.mark.parametrize("optional", ["read", "pad", "post"])
def test_operation_skipped_in_one_iteration(bm, skipped_in, optional):
    steps = {
        name: bm.op(name, 2, stage="inference" if name == "net" else None) for name in ("read", "pad", "net", "post")
    }
    predict = bm.named("predict")(lambda skip: [step() for name, step in steps.items() if name != skip])
    for number in range(2):
        predict(optional if number == skipped_in else None)
    assert bm.detail() == [(name, 1 if name == optional else 2) for name in steps]
    assert bm.summary()["Postprocessing"] == (1 if optional == "post" else 2)


def test_short_last_batch(bm):
    predict = bm.op("predict", 0, bm.op("net", 10, stage="inference"), items=len)
    for size in (4, 4, 2):
        predict([0] * size)
    assert bm.gather(4)[0] == [(3, 10 / 3, 10, "net", 10.0, 3.0)]


def test_two_models_in_sub_pipelines(bm):
    resize = bm.op("Resize", 1)
    detector = bm.op("Detector", 0.5, resize, bm.op("det", 10, stage="inference"), bm.op("Boxes", 2))
    reader = bm.op("Reader", 0.25, resize, bm.op("rec", 20, stage="inference"))
    bm.op("ocr", 1, bm.op("load", 3), detector, bm.op("crop", 4), reader)()
    assert bm.detail() == [
        ("load", 3),
        ("Detector > Resize", 1),
        ("Detector > det", 10),
        ("Detector > Boxes", 2),
        ("crop", 4),
        ("Reader > Resize", 1),
        ("Reader > rec", 20),
    ]
    assert bm.summary() == summary(5, 30, 6, 1.75)
    assert bm.paths("stage")["ocr > Detector"] is None


def test_nested_operations_inherit_and_count_once(bm):
    net = bm.op("net", 5, bm.op("layer", 7), bm.op("decode", 1, stage="postprocessing"), stage="inference")
    bm.op("predict", 0, bm.op("pre", 1, bm.op("resize", 2)), net)()
    assert bm.detail() == [("pre", 1), ("pre > resize", 2), ("net", 5), ("net > layer", 7), ("net > decode", 1)]
    assert bm.summary() == summary(3, 12, 1, 0)


@pytest.mark.parametrize(
    ("name", "taken"),
    [("Net.forward", True), ("RunnerInfer", True), ("run_inference", True), ("ONNXInfer", True), ("forward2", False)]
    + [("straightforward", False), ("forward_hook", False), ("reinfer", False)],
)
def test_inference_is_guessed_from_the_last_word(bm, name, taken):
    bm.op("predict", 0, bm.op(name, 5))()
    assert bm.summary()["Inference"] == (5 if taken else 0)
    assert (f"taken for it: {name}" in bm.notes()) == taken


def test_the_innermost_name_is_the_guess(bm):
    bm.op("predict", 0, bm.op("infer", 1, bm.op("pad", 2), bm.op("forward", 5), bm.op("top", 3)))()
    assert bm.summary() == summary(2, 5, 3, 1)


def test_no_guess_beside_a_label(bm):
    bm.op("predict", 0, bm.op("Resize.forward", 1), bm.op("net", 5, stage="inference"))()
    assert bm.summary() == summary(1, 5, 0, 0)


def test_no_entry_point(bm):
    load, steps = bm.op("load", 100), [bm.op("pre", 2), bm.op("net", 5, stage="inference"), bm.op("post", 3)]
    load()
    for step in steps * 4:
        step()
    assert bm.sizes(2) == (4, 2, 8)
    assert bm.summary() == summary(2, 5, 3, 0)
    assert "no entry point" in bm.notes()
    assert "set-up and listed apart: load" in bm.notes()
    assert "Set-up" in str(bm.report())


@pytest.mark.parametrize(
    ("calls", "order"),
    [("a N z a b N z", "a b N z"), ("a N a z a N a z", "a N z"), ("a N a N z a N z", "a N z")],
)
def test_order_in_a_bare_loop(bm, calls, order):
    for name in calls.split() * 2:
        bm.op(name, 1, stage="inference" if name == "N" else None)()
    assert [name for name, _ in bm.detail()] == order.split()


def test_two_entry_points(bm):
    bm.op("evaluate", 50, bm.op("score", 50))()
    bm.op("small", 0, bm.op("net", 1, stage="inference"))()
    bm.op("large", 0, bm.op("net", 2, stage="inference"))()
    bm.op("ping", 500)()
    assert bm.detail() == [("net", 2)]
    text = str(bm.report())
    assert text.count("Summary Data") == 3
    assert "ping" in text.partition("Other Outermost Operations")[2]
    bm.op(ENTRY_POINT_NAME, 7)()
    assert bm.summary() == summary(0, 0, 0, 7)


def test_only_the_predictor_is_timed(bm):
    @bm.timeit
    class Predictor:
        def __call__(self):
            bm.work(4)

    Predictor()()
    assert bm.detail() == []
    assert bm.summary() == summary(0, 0, 0, 4)
    assert "Nothing is timed inside" in bm.notes()


def test_no_data(bm, capsys):
    assert bm.gather() == bm.gather_pipeline() == ([], [], [])
    bm.collect()
    assert "no data" in capsys.readouterr().err


def test_call_tree_view(bm):
    resize = bm.op("resize", 1)
    predict = bm.op("predict", 1, bm.op("det", 2, resize, bm.op("net", 8)), bm.op("crop", 3), bm.op("rec", 4, resize))
    predict()
    predict()
    detail, rows, operations = bm.gather_pipeline()
    assert detail == [
        [1, "predict", 20],
        [2, "    -> det", 11],
        [3, "        -> resize", 1],
        [4, "        -> net", 8],
        [5, "    -> crop", 3],
        [6, "    -> rec", 5],
        [7, "        -> resize", 1],
    ]
    blank = ["", "", ""]
    assert rows == [
        [1, "predict", 20],
        *(
            blank,
            [2, "Layer", 20],
            ["", "Core", 19],
            ["", "Other", 1],
            ["", "det", 11],
            ["", "crop", 3],
            ["", "rec", 5],
        ),
        *(blank, [3, "Layer", 16], ["", "Core", 10], ["", "Other", 6], ["", "resize", 2], ["", "net", 8]),
    ]
    assert len(operations) == 6
