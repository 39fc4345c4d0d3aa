"""Tiny models built from configs. ultralytics needs torchvision: `make test-vision` runs it."""

import importlib.util
import json

import pytest
from support import paths_of


@pytest.mark.skipif(not importlib.util.find_spec("ultralytics"), reason="run by `make test-vision`")
def test_ultralytics_agrees_with_its_own_timing(auto, tmp_path):
    """Both read one fake clock, on which each built-in call that ultralytics makes takes 1 ms."""
    program = """
        import json, os, sys, numpy as np, torch, ultralytics
        from ultralytics import YOLO
        def tick(frame, event, _):
            if frame.f_code.co_name == "__getattr__": return  # our look at the model runs it too, as our own time
            if event == "c_call" and frame.f_code.co_filename.startswith(ultralytics.__path__[0]): work(1)
        time.perf_counter, time.time = lambda: now / 1e9, lambda: 0.0  # by the second, it gives up on a slow NMS
        torch.manual_seed(0)
        model, images = YOLO("yolo11n.yaml"), [np.full((1500, 2000, 3), 99, "uint8")] * 3
        sys.setprofile(tick)
        results = model(images, conf=1e-6) + list(model.predict(images[:2], conf=1e-6, stream=True))
        sys.setprofile(None)
        print([len(result.boxes) for result in results])
        if os.environ["INFER_BENCHMARK"] == "auto":
            json.dump({step: sum(r.speed[step] for r in results) for step in results[0].speed}, open("speed.json", "w"))
        """
    report = auto(program, fake_time=True, YOLO_CONFIG_DIR=tmp_path, YOLO_VERBOSE=0)
    speed = {
        f"DetectionPredictor > {step}": ms for step, ms in json.loads((tmp_path / "speed.json").read_text()).items()
    }
    ours = paths_of(report, "total_ms")
    del ours["DetectionPredictor"]
    assert ours == pytest.approx(speed)
    assert min(ours.values()) > 0
    assert paths_of(report, "items")["DetectionPredictor"] == 5


@pytest.mark.skipif(not importlib.util.find_spec("ultralytics"), reason="run by `make test-vision`")
def test_what_only_the_first_prediction_does_is_loading(auto, tmp_path):
    program = """
        import numpy as np
        from ultralytics import YOLO
        model = YOLO("yolo11n.yaml")
        for _ in range(3):
            model(np.zeros((64, 64, 3), "uint8"), imgsz=64)
        """
    report = auto(program, compare=False, YOLO_CONFIG_DIR=tmp_path, YOLO_VERBOSE=0)
    work = paths_of(report, "calls")
    loading = {path: calls for path, calls in paths_of(report, "calls", loading=True).items() if path not in work}
    assert set(work.values()) == {3}
    assert loading == {
        "YOLO()": 1,
        "DetectionPredictor()": 1,
        "ultralytics.setup_model": 1,
        "DetectionPredictor > ultralytics.warmup": 1,
    }


@pytest.mark.skipif(not importlib.util.find_spec("diffusers"), reason="needs diffusers")
@pytest.mark.warm("transformers")
@pytest.mark.slow
def test_diffusers(auto):
    program = """
        import diffusers, huggingface_hub, torch, transformers
        huggingface_hub.constants.HF_HUB_OFFLINE = True
        torch.manual_seed(0)
        small = {"block_out_channels": (4, 8), "norm_num_groups": 2, "layers_per_block": 1}
        unet = diffusers.UNet2DConditionModel(
            8, down_block_types=("DownBlock2D",) * 2, up_block_types=("UpBlock2D",) * 2, cross_attention_dim=8,
            attention_head_dim=2, **small)
        vae = diffusers.AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 2, up_block_types=("UpDecoderBlock2D",) * 2, **small)
        config = transformers.CLIPTextConfig(
            hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
        tokenizer = transformers.CLIPTokenizer(model_max_length=8)
        scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
        draw = diffusers.StableDiffusionPipeline(
            vae, transformers.CLIPTextModel(config), tokenizer, unet, scheduler, None, None, None, False)
        # eta reaches the scheduler only if its signature still shows it.
        print(draw(["a", "b"], num_inference_steps=3, eta=0.5, output_type="np").images.sum())
        """
    entry = "StableDiffusionPipeline"
    report = auto(program)
    assert paths_of(report, "stage", "calls") == {
        entry: (None, 1),
        f"{entry} > encode prompt": ("preprocessing", 1),
        f"{entry} > UNet2DConditionModel": ("inference", 3),
        f"{entry} > scheduler step": ("postprocessing", 3),
        f"{entry} > AutoencoderKL.decode": ("postprocessing", 1),
        f"{entry} > postprocess": ("postprocessing", 1),
    }
    assert paths_of(report, "items")[entry] == 2
