from steps import PASSES, infer, nms, prepare, stopwatch

with stopwatch():
    for _ in range(PASSES):
        batch = prepare()
        scores = infer(batch)
        nms(scores)
