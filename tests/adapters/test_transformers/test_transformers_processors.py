"""Image processors, feature extractors and logits processors."""

import pytest
from support import paths_of

pytest.importorskip("transformers")
pytestmark = pytest.mark.warm("transformers")

MODEL = """
import torch, transformers
torch.manual_seed(0)
config = transformers.GPT2Config(vocab_size=50, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=None)
model, prompt = transformers.GPT2LMHeadModel(config).eval(), torch.tensor([[1, 2]])
"""


def test_direct_calls_are_preprocessing(auto):
    pytest.importorskip("PIL")
    program = """
        import numpy as np, pickle, transformers
        image, sound = np.zeros((8, 8, 3), "uint8"), np.zeros(400, "float32")
        images = pickle.loads(pickle.dumps(transformers.ViTImageProcessorPil()))
        results = images(image), images(images=[image] * 3), images(np.stack([image] * 2)), images.preprocess(image)
        for result in results:
            print(len(result["pixel_values"]))
        sounds = transformers.Wav2Vec2FeatureExtractor()
        for given in (sound, sound.tolist(), [sound] * 2):
            print(len(sounds(given, sampling_rate=16000)["input_values"]))
        """
    assert paths_of(auto(program), "stage", "calls", "items") == {
        "ViTImageProcessorPil": ("preprocessing", 3, 6),
        "ViTImageProcessorPil.preprocess": ("preprocessing", 1, 1),
        "Wav2Vec2FeatureExtractor": ("preprocessing", 3, 4),
    }


def test_logits_processors_are_postprocessing(auto):
    program = """
        class Slow(transformers.TemperatureLogitsWarper):
            def __call__(self, input_ids, scores): return work(2) or super().__call__(input_ids, scores)
        def plain(input_ids, scores): return work(3) or scores
        print(model.generate(prompt, max_new_tokens=3, bad_words_ids=[[4, 5]], logits_processor=[Slow(2.0)]))
        print(model.generate(prompt, max_new_tokens=2, logits_processor=[plain]))
        """
    assert paths_of(auto(MODEL, program, fake_time=True), "stage", "calls", "total_ms") == {
        "generate": ("inference", 2, 12),
        "generate > prefill": ("inference", 2, 0),
        "generate > decode": ("inference", 3, 0),
        "generate > NoBadWordsLogitsProcessor": ("postprocessing", 3, 0),
        "generate > Slow": ("postprocessing", 3, 6),
        "generate > logits processors (plain)": ("postprocessing", 2, 6),
    }


def test_guidance_runs_the_model_and_stays_inference(auto):
    report = auto(MODEL, "print(model.generate(prompt, max_new_tokens=2, guidance_scale=2.0))")
    assert set(paths_of(report, "stage").values()) == {"inference"}
