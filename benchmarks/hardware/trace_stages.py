"""The stages of a torch.profiler trace. It uses none of pipeinstr's code, which it is there to check.

A moment in which the device runs work belongs to the stage that launched that work, and any other moment to the stage
that the host is in. Each thread is counted by itself. While its work waits behind another thread's, it is in no stage.
"""

from collections import Counter
from typing import NamedTuple

STAGE_OF_FUNCTION = {"preprocess": "preprocessing", "infer": "inference", "postprocess": "postprocessing"}
STAGES = tuple(STAGE_OF_FUNCTION.values())
_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")
_LAUNCH = ("cuda_runtime", "cuda_driver")
_HOST, _RUNNING, _PENDING, _OTHERS = "host", "running", "pending", "others"


class Work(NamedTuple):
    thread: int
    stage: str
    launched: float
    start: float
    end: float


def stage_times(document):
    """Microseconds by stage."""
    events, marks = _events_and_marks(document)
    work = _device_work(events, marks)
    times = Counter()
    for thread in {mark["tid"] for mark in marks}:
        intervals = [(mark["ts"], _end(mark), _HOST, mark["name"]) for mark in marks if mark["tid"] == thread]
        for one in work:
            if one.thread == thread:
                intervals += [(one.start, one.end, _RUNNING, one.stage), (one.launched, one.start, _PENDING, one.stage)]
            else:
                intervals.append((one.start, one.end, _OTHERS, one.stage))
        times += _sweep(intervals)
    return times


def has_device_work(document):
    return bool(_device_work(*_events_and_marks(document)))


def _events_and_marks(document):
    events = [event for event in document["traceEvents"] if event.get("ph") == "X"]
    marks = [event for event in events if event.get("cat") == "user_annotation" and event["name"] in STAGES]
    return events, marks


def _device_work(events, marks):
    launches = {event["args"].get("correlation"): event for event in events if event.get("cat") in _LAUNCH}
    work = []
    for event in events:
        launch = launches.get(event["args"].get("correlation")) if event.get("cat") in _DEVICE else None
        if launch is None:
            continue
        for mark in marks:
            if mark["tid"] == launch["tid"] and mark["ts"] <= launch["ts"] <= _end(mark):
                work.append(Work(mark["tid"], mark["name"], launch["ts"], event["ts"], _end(event)))
                break
    return work


def _sweep(intervals):
    """Stages whose work runs side by side, on two streams, split that time."""
    edges = []
    for start, end, kind, stage in intervals:
        if end > start:
            edges += [(start, 1, kind, stage), (end, -1, kind, stage)]
    open_now = {kind: Counter() for kind in (_HOST, _RUNNING, _PENDING, _OTHERS)}
    times, before = Counter(), 0
    for now, step, kind, stage in sorted(edges):
        is_queued = +open_now[_PENDING] and +open_now[_OTHERS]
        stages = +open_now[_RUNNING] or ({} if is_queued else +open_now[_HOST])
        for one in stages:
            times[one] += (now - before) / len(stages)
        open_now[kind][stage] += step
        before = now
    return times


def _end(event):
    return event["ts"] + event["dur"]
