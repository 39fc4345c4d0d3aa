from threading import Thread

from steps import PASSES, infer, nms, prepare, stopwatch


def work():
    with stopwatch():
        for _ in range(PASSES):
            nms(infer(prepare()))


thread = Thread(target=work)
thread.start()
thread.join()
