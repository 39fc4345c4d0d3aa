"""What overhead.py names in INFER_BENCHMARK_TARGETS."""


def function():
    pass


class Model:
    def method(self):
        pass

    def untimed(self):
        pass
