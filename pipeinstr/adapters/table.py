"""The libraries that `auto` knows, one row each.

Python imports this as it starts, to learn which imports to wait for. So a row holds only plain values.
"""

from __future__ import annotations

from pipeinstr.model.labels import INFERENCE, POSTPROCESSING, PREPROCESSING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence


class Adapter:
    """What to time in one library, once the program imports `package`.

    An inner module would not do for `package`: one that is to be patched might be half imported then. A target is
    `module:qualname`. In a lazy package it names the defining module, since asking the package would import that.

    tested:       the oldest and the newest version, or Python's for the standard library. The adapter is used with any
                  version, and a patch that does not fit becomes a note which names these
    also_tested:  the same for other packages that it patches
    is_eager:     the package imports every patched module along with itself, so one that stays out is no longer used
    predicts:     methods that run a model. Each is inference, with the rows of its first argument as items
    trains:       calls during which no model, and nothing in `loads`, gets a row
    loads:        calls that load a model, and the name of each one's row
    constructors: classes that load a model when they are called
    steps:        other calls, each with its row's name and stage, or None for the usual ones
    files:        modules in this folder, for all that needs code. Each has a function `patches(recorder, package)`
    """

    def __init__(
        self,
        package: str,
        tested: tuple[str, str] | None,
        *,
        also_tested: Mapping[str, tuple[str, str]] | None = None,
        is_eager: bool = False,
        predicts: Sequence[str] = (),
        trains: Sequence[str] = (),
        loads: Mapping[str, str] | None = None,
        constructors: Sequence[str] = (),
        steps: Sequence[tuple[str, str | None, str | None]] = (),
        files: Sequence[str] = (),
    ) -> None:
        self.package = package
        self.tested_versions = dict(also_tested or {})
        if tested is not None:
            self.tested_versions[package.partition(".")[0]] = tested
        self.is_eager = is_eager
        self.predicts = predicts
        self.trains = trains
        self.loads = loads or {}
        self.constructors = constructors
        self.steps = steps
        self.files = files


_PYTHONS = ("3.10", "3.14")

ADAPTERS = (
    # Concurrency
    Adapter("asyncio.base_events", _PYTHONS, files=["asyncio_tasks"]),
    Adapter("concurrent.futures.thread", _PYTHONS, files=["thread_pools"]),
    # Models
    Adapter("torch", ("2.13.0", "2.13.0"), files=["torch.calls", "torch.evidence", "torch.loading"]),
    Adapter(
        "transformers",
        ("4.41.2", "5.27.1"),
        files=[
            "transformers.pipelines",
            "transformers.generate",
            "transformers.tokenizers",
            "transformers.processors",
            "transformers.evidence",
            "transformers.loading",
        ],
    ),
    Adapter("tokenizers", ("0.19.1", "0.23.3"), files=["tokenizers"]),
    Adapter("sentence_transformers", ("2.7.0", "6.3.0"), is_eager=True, files=["sentence_transformers"]),
    Adapter("onnxruntime", ("1.19.2", "1.32.0"), is_eager=True, files=["onnxruntime"]),
    Adapter("ultralytics", ("8.4.190", "8.4.190"), files=["ultralytics"]),
    Adapter("diffusers", ("0.43.0", "0.43.0"), files=["diffusers"]),
    Adapter("sklearn", ("1.6.1", "1.9.1"), files=["sklearn"]),
    Adapter("keras", ("3.8.0", "3.16.0"), is_eager=True, files=["keras"]),
    Adapter("jax", ("0.5.3", "0.10.2"), files=["jax"]),
    # The scikit-learn wrappers of these two are estimators, which the sklearn adapter times.
    Adapter(
        "xgboost",
        ("2.1.4", "3.2.0"),
        is_eager=True,
        predicts=["xgboost.core:Booster.predict", "xgboost.core:Booster.inplace_predict"],
        trains=[
            "xgboost.core:Booster.update",
            "xgboost.core:Booster.eval_set",
            "xgboost.training:train",
            "xgboost.training:cv",
        ],
        loads={
            "xgboost.core:Booster.load_model": "xgboost.load_model",
            "xgboost.sklearn:XGBModel.load_model": "xgboost.load_model",
        },
    ),
    Adapter(
        "lightgbm",
        ("4.6.0", "4.7.0"),
        is_eager=True,
        predicts=["lightgbm.basic:Booster.predict"],
        trains=[
            "lightgbm.basic:Booster.update",
            "lightgbm.basic:Booster.refit",
            "lightgbm.engine:train",
            "lightgbm.engine:cv",
        ],
        loads={"lightgbm.basic:Booster.model_from_string": "lightgbm.model_from_string"},
        files=["lightgbm"],
    ),
    Adapter(
        "catboost",
        ("1.2.10", "1.2.10"),
        is_eager=True,
        trains=[
            "catboost.core:CatBoost.fit",
            "catboost.core:CatBoost.grid_search",
            "catboost.core:CatBoost.randomized_search",
            "catboost.core:CatBoost.select_features",
            "catboost.core:train",
            "catboost.core:cv",
        ],
        loads={"catboost.core:CatBoost.load_model": "catboost.load_model"},
        files=["catboost"],
    ),
    Adapter(
        "ctranslate2",
        ("4.9.5", "4.9.5"),
        constructors=[
            "ctranslate2._ext:Translator",
            "ctranslate2._ext:Generator",
            "ctranslate2._ext:Encoder",
            "ctranslate2._ext:Whisper",
        ],
        files=["ctranslate2"],
    ),
    Adapter("openvino", ("2026.5.1", "2026.5.1"), files=["openvino"]),
    Adapter(
        "spacy",
        ("3.8.21", "3.8.21"),
        is_eager=True,
        trains=[
            "spacy.language:Language.initialize",
            "spacy.language:Language.update",
            "spacy.language:Language.rehearse",
            "spacy.language:Language.evaluate",
        ],
        loads={
            "spacy:load": "spacy.load",
            "spacy:blank": "spacy.blank",
            "spacy.util:load_model_from_path": "spacy.load",  # which a model's own package calls
            "spacy.language:Language.from_disk": "spacy.from_disk",
        },
        files=["spacy"],
    ),
    Adapter(
        "faiss",
        ("1.16.1", "1.16.1"),
        loads={"faiss:read_index": "faiss.read_index", "faiss:read_index_binary": "faiss.read_index_binary"},
        files=["faiss"],
    ),
    # RapidOCR 3, on any of its engines. Each of its three models is loaded by the first call that needs it.
    Adapter(
        "rapidocr",
        ("3.10.0", "3.10.0"),
        constructors=[
            "rapidocr.main:RapidOCR",
            "rapidocr.ch_ppocr_det.main:TextDetector",
            "rapidocr.ch_ppocr_cls.main:TextClassifier",
            "rapidocr.ch_ppocr_rec.main:TextRecognizer",
        ],
        steps=[
            ("rapidocr.main:RapidOCR", None, None),
            ("rapidocr.utils.load_image:LoadImage", "load image", PREPROCESSING),
            ("rapidocr.main:RapidOCR.preprocess_img", "resize page", PREPROCESSING),
            ("rapidocr.inference_engine.base:InferSession", None, INFERENCE),
            ("rapidocr.ch_ppocr_det.main:TextDetector", None, None),
            ("rapidocr.ch_ppocr_det.utils:DetPreProcess", "preprocess", PREPROCESSING),
            ("rapidocr.ch_ppocr_det.utils:DBPostProcess", "postprocess", POSTPROCESSING),
            ("rapidocr.main:RapidOCR.crop_text_regions", "crop lines", PREPROCESSING),
            ("rapidocr.ch_ppocr_cls.main:TextClassifier", None, None),
            ("rapidocr.ch_ppocr_cls.main:TextClassifier.resize_norm_img", "preprocess", PREPROCESSING),
            ("rapidocr.ch_ppocr_cls.utils:ClsPostProcess", "postprocess", POSTPROCESSING),
            ("rapidocr.ch_ppocr_rec.main:TextRecognizer", None, None),
            ("rapidocr.ch_ppocr_rec.main:TextRecognizer.resize_norm_img", "preprocess", PREPROCESSING),
            ("rapidocr.ch_ppocr_rec.utils:CTCLabelDecode", "postprocess", POSTPROCESSING),
            ("rapidocr.main:RapidOCR.build_final_output", "collect results", POSTPROCESSING),
        ],
    ),
    # RapidOCR 1. Its models are timed by the onnxruntime adapter.
    Adapter(
        "rapidocr_onnxruntime",
        ("1.4.4", "1.4.4"),
        is_eager=True,
        constructors=["rapidocr_onnxruntime:RapidOCR"],
        steps=[
            ("rapidocr_onnxruntime.main:RapidOCR", None, None),
            ("rapidocr_onnxruntime.utils.load_image:LoadImage", "load image", PREPROCESSING),
            ("rapidocr_onnxruntime.main:RapidOCR.preprocess", "resize page", PREPROCESSING),
            ("rapidocr_onnxruntime.ch_ppocr_det.text_detect:TextDetector", None, None),
            ("rapidocr_onnxruntime.ch_ppocr_det.utils:DetPreProcess", "preprocess", PREPROCESSING),
            ("rapidocr_onnxruntime.ch_ppocr_det.utils:DBPostProcess", "postprocess", POSTPROCESSING),
            (
                "rapidocr_onnxruntime.ch_ppocr_det.text_detect:TextDetector.filter_tag_det_res",
                "filter boxes",
                POSTPROCESSING,
            ),
            ("rapidocr_onnxruntime.main:RapidOCR.get_crop_img_list", "crop lines", PREPROCESSING),
            ("rapidocr_onnxruntime.ch_ppocr_cls.text_cls:TextClassifier", None, None),
            ("rapidocr_onnxruntime.ch_ppocr_cls.text_cls:TextClassifier.resize_norm_img", "preprocess", PREPROCESSING),
            ("rapidocr_onnxruntime.ch_ppocr_cls.utils:ClsPostProcess", "postprocess", POSTPROCESSING),
            ("rapidocr_onnxruntime.ch_ppocr_rec.text_recognize:TextRecognizer", None, None),
            (
                "rapidocr_onnxruntime.ch_ppocr_rec.text_recognize:TextRecognizer.resize_norm_img",
                "preprocess",
                PREPROCESSING,
            ),
            ("rapidocr_onnxruntime.ch_ppocr_rec.utils:CTCLabelDecode", "postprocess", POSTPROCESSING),
            ("rapidocr_onnxruntime.main:RapidOCR.get_final_res", "collect results", POSTPROCESSING),
        ],
    ),
    # Loading
    Adapter(
        "huggingface_hub",
        ("0.23.5", "2.8.0"),
        loads={
            "huggingface_hub.file_download:hf_hub_download": "hf_hub_download",
            "huggingface_hub._snapshot_download:snapshot_download": "snapshot_download",
        },
    ),
    Adapter(
        "safetensors",
        ("0.8.0", "0.8.0"),
        loads={
            "safetensors.torch:load_file": "safetensors.load_file",
            "safetensors.torch:load_model": "safetensors.load_model",
            "safetensors.numpy:load_file": "safetensors.load_file",
        },
    ),
    Adapter("timm", None, loads={"timm.models._factory:create_model": "timm.create_model"}),
    Adapter("joblib", ("1.6.0", "1.6.0"), loads={"joblib.numpy_pickle:load": "joblib.load"}),
    # Servers
    Adapter("starlette", ("1.11.2", "1.11.2"), also_tested={"anyio": ("4.16.0", "4.16.0")}, files=["web.starlette"]),
    Adapter("fastapi", ("0.168.4", "0.168.4"), files=["web.fastapi"]),
    Adapter("litserve", ("0.2.19", "0.2.19"), files=["web.litserve"]),
    Adapter(
        "flask", ("3.1.3", "3.1.3"), also_tested={"werkzeug": ("3.1.9", "3.1.9")}, is_eager=True, files=["web.flask"]
    ),
    Adapter("django", ("5.2.20", "5.2.20"), files=["web.django"]),
    Adapter("uvicorn", ("0.58.0", "0.58.0"), files=["web.any_application"]),
    Adapter("gunicorn", ("27.0.1", "27.0.1"), files=["web.any_application"]),
    Adapter("werkzeug", ("3.1.9", "3.1.9"), files=["web.any_application"]),
    Adapter("wsgiref.simple_server", _PYTHONS, files=["web.any_application"]),
    # Both servers and clients
    Adapter("aiohttp", ("3.14.5", "3.14.5"), files=["web.aiohttp", "http.aiohttp"]),
    Adapter("grpc", ("1.86.1", "1.86.1"), files=["web.grpc", "http.grpc"]),
    # Clients
    Adapter("openai", ("1.60.0", "3.76.1"), files=["http.openai", "http.retries"]),
    Adapter("anthropic", ("2.25.0", "2.25.0"), files=["http.retries"]),
    Adapter("botocore", ("1.45.9", "1.45.9"), files=["http.retries"]),
    Adapter("urllib3", ("2.8.1", "2.8.1"), is_eager=True, files=["http.urllib3", "http.retries"]),
    Adapter("requests", ("2.28.2", "2.34.2"), files=["http.requests"]),
    Adapter("httpx", ("0.27.2", "0.29.0"), files=["http.httpx"]),
    Adapter("httpx2", ("2.18.2", "2.18.2"), files=["http.httpx"]),
    Adapter("urllib.request", _PYTHONS, files=["http.urllib"]),
)
