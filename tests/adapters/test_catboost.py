"""CatBoost. `make test-libraries` runs these."""

import importlib.util

import pytest
from support import paths_of

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("catboost"), reason="run by `make test-libraries`")

DATA = """
    import pickle, catboost, numpy as np, pandas as pd
    X = np.random.default_rng(0).normal(size=(60, 4))
    y = (X[:, 0] > 0).astype(int)
    small = {"iterations": 2, "logging_level": "Silent", "allow_writing_files": False, "thread_count": 1}
    model = catboost.CatBoostClassifier(**small).fit(X, y)
    """


def test_catboost_predictions_and_loading_get_rows_and_training_none(auto):
    program = """
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler
        class Peeking:
            def after_iteration(self, info): return len(model.predict(X)) > 0
        model.save_model("model.cbm")
        catboost.CatBoostClassifier(**small).fit(X, y, init_model="model.cbm", callbacks=[Peeking()])
        catboost.cv(catboost.Pool(X, y), small | {"loss_function": "Logloss"}, fold_count=2)
        pipe = make_pipeline(StandardScaler(), catboost.CatBoostRegressor(**small)).fit(X, y)
        print(pipe.predict(X[:3]), model.predict_proba(X=X[:4]), pickle.loads(pickle.dumps(model)) == model)
        print(catboost.CatBoost().load_model("model.cbm").predict(X[:5]))
        """
    assert paths_of(auto(DATA, program), "stage", "calls", "items", loading=True) == {
        "Pipeline.predict": (None, 1, 3),
        "Pipeline.predict > StandardScaler.transform": ("preprocessing", 1, 3),
        "Pipeline.predict > catboost.CatBoostRegressor.predict": ("inference", 1, 3),
        "catboost.CatBoostClassifier.predict_proba": ("inference", 1, 4),
        "catboost.load_model": (None, 1, 0),
        "catboost.CatBoost.predict": ("inference", 1, 5),
    }


def test_a_single_row_is_one_item(auto):
    program = """
        for row in (X[0], list(X[0]), pd.Series(X[0])):
            print(model.predict(row))
        features = catboost.FeaturesData(num_feature_data=X[:7].astype("float32"))
        for batch in (X[:7].tolist(), pd.DataFrame(X[:7]), catboost.Pool(X[:7]), features):
            print(model.predict_proba(batch))
        """
    assert paths_of(auto(DATA, program), "calls", "items") == {
        "catboost.CatBoostClassifier.predict": (3, 3),
        "catboost.CatBoostClassifier.predict_proba": (4, 28),
    }
