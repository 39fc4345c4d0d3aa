import warnings

from pipeinstr.traces import profiling


def test_the_profilers_advice_to_its_caller_does_not_reach_the_program():
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        with profiling._no_warnings():
            for module in (profiling.__name__, "torch.profiler.profiler", "program"):
                warnings.warn_explicit(module, UserWarning, "file.py", 1, module)
    assert [str(warning.message) for warning in shown] == ["program"]
