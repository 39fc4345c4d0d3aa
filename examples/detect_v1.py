"""A toy object detector in numpy. detect_v2.py is the same with slower postprocessing, for `pipeinstr compare`."""

import numpy as np

from pipeinstr import benchmark

WEIGHTS = np.random.default_rng(0).normal(size=(768, 400)).astype("float32")


@benchmark.timeit
def normalize(image: np.ndarray) -> np.ndarray:
    return (image.astype("float32") / 255 - 0.5).reshape(-1, 768)


@benchmark.timeit_with_options(stage="inference")
def model(patches: np.ndarray) -> np.ndarray:
    return np.tanh(patches @ WEIGHTS / 30)


@benchmark.timeit
def find_boxes(scores: np.ndarray) -> list[list[int]]:
    return np.argwhere(scores > 0.7).tolist()


@benchmark.timeit
def detect(image: np.ndarray) -> list[list[int]]:
    return find_boxes(model(normalize(image)))


def main() -> None:
    images = np.random.default_rng(1).integers(256, size=(30, 256, 256, 3), dtype="uint8")
    print(sum(len(detect(image)) for image in images), "boxes")


if __name__ == "__main__":
    main()
