"""XGBoost and LightGBM. `make test-libraries` runs these."""

import importlib.util

import pytest
from support import paths_of

pytestmark = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ("xgboost", "lightgbm"))), reason="run by `make test-libraries`"
)

DATA = """
    import pickle, numpy as np
    from sklearn.model_selection import cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    X = np.random.default_rng(0).normal(size=(60, 4))
    y = (X[:, 0] > 0).astype(int)
    """


def test_xgboost(auto):
    program = """
        import xgboost as xgb
        data = xgb.DMatrix(X, y)
        def objective(margins, _): return margins - y, np.ones(60)
        options = {"obj": objective, "custom_metric": lambda *_: ("none", 0)}
        xgb.train({}, data, 2, evals=[(data, "all")], **options).save_model("booster.json")
        xgb.cv({}, data, 1, nfold=2, custom_metric=options["custom_metric"])
        pipe = make_pipeline(StandardScaler(), xgb.XGBClassifier(n_estimators=2)).fit(X, y)
        print(cross_val_score(pipe, X, y, cv=2), pipe.predict(X[:3]), pipe[-1].predict_proba(X[:4]))
        booster = xgb.Booster(model_file="booster.json")
        print(booster.predict(data), booster.inplace_predict(X[:5]), pickle.loads(pickle.dumps(xgb.train)) is xgb.train)
        """
    assert paths_of(auto(DATA, program), "stage", "calls", "items", loading=True) == {
        "Pipeline.predict": (None, 1, 3),
        "Pipeline.predict > StandardScaler.transform": ("preprocessing", 1, 3),
        "Pipeline.predict > XGBClassifier.predict": ("inference", 1, 3),
        "XGBClassifier.predict_proba": ("inference", 1, 4),
        "xgboost.load_model": (None, 1, 0),
        "xgboost.Booster.predict": ("inference", 1, 60),
        "xgboost.Booster.inplace_predict": ("inference", 1, 5),
    }


def test_lightgbm(auto):
    program = """
        import lightgbm as lgb
        options = {"verbose": -1, "min_data_in_leaf": 2}
        first = lgb.train(options, lgb.Dataset(X, y), 2)
        first.save_model("booster.txt")
        lgb.train(options, lgb.Dataset(X, y), 1, init_model="booster.txt").refit(X, y)
        lgb.Booster(options, lgb.Dataset(X, y)).update()
        model = lgb.LGBMClassifier(n_estimators=2, verbose=-1).fit(X, y)
        print(model.predict(X[:3]), lgb.Booster(model_file="booster.txt").predict(X[:5]))
        """
    assert paths_of(auto(DATA, program), "stage", "calls", "items", loading=True) == {
        "LGBMClassifier.predict": ("inference", 1, 3),
        "lightgbm.Booster()": (None, 1, 0),
        "lightgbm.Booster.predict": ("inference", 1, 5),
    }
