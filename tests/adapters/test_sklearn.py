import importlib.util

import pytest
from support import paths_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("sklearn"), reason="needs scikit-learn"),
]

DATA = """
    import numpy as np
    from sklearn.base import BaseEstimator, TransformerMixin, clone
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.preprocessing import FunctionTransformer, LabelEncoder, StandardScaler
    X = np.random.default_rng(0).normal(size=(30, 4))
    y = (X[:, 0] > 0).astype(int)
    """


def test_a_row_for_each_step_and_none_inside_one(auto):
    program = """
        def clean(rows):
            work(3)
            return rows
        union = make_union(StandardScaler(), make_pipeline(StandardScaler()), n_jobs=1)
        forest = RandomForestClassifier(4, n_jobs=2, random_state=0)
        pipe = make_pipeline(FunctionTransformer(clean), StandardScaler(), union, StandardScaler(), forest).fit(X, y)
        for _ in range(2):
            print(pipe.predict(X[:5]))
        """
    report = auto(DATA, program, fake_time=True)
    assert paths_of(report, "stage", "calls", "items", "total_ms") == {
        "Pipeline.predict": (None, 2, 10, 6),
        "Pipeline.predict > FunctionTransformer(clean).transform": ("preprocessing", 2, 10, 6),
        "Pipeline.predict > StandardScaler.transform": ("preprocessing", 2, 10, 0),
        "Pipeline.predict > FeatureUnion.transform": ("preprocessing", 2, 10, 0),
        "Pipeline.predict > StandardScaler.transform #2": ("preprocessing", 2, 10, 0),
        "Pipeline.predict > RandomForestClassifier.predict": ("inference", 2, 10, 0),
    }


def test_estimators_that_the_script_calls(auto):
    program = """
        from sklearn.metrics import f1_score, log_loss
        scaler, model, labels = StandardScaler().fit(X), LogisticRegression().fit(X, y), LabelEncoder().fit(["a", "b"])
        for _ in range(2):
            print(labels.inverse_transform(model.predict(scaler.transform(X[:3].tolist()))))
        print(model.decision_function(X=X), f1_score(y, y), log_loss(y, model.predict_proba(X)))
        """
    assert paths_of(auto(DATA, program), "stage", "items") == {
        "StandardScaler.transform": ("preprocessing", 6),
        "LogisticRegression.predict": ("inference", 6),
        "LabelEncoder.inverse_transform": ("postprocessing", 6),
        "LogisticRegression.decision_function": ("inference", 30),
        "LogisticRegression.predict_proba": ("inference", 30),
    }


def test_no_rows_for_training_on_any_thread_or_process(auto):
    program = """
        import joblib
        from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
        class Own(TransformerMixin, BaseEstimator):
            def fit(self, X, y=None): return self
            def transform(self, X): return X
        pipe = make_pipeline(Own(), LogisticRegression())
        print(cross_val_score(pipe, X, y, cv=2, n_jobs=2), cross_val_predict(pipe, X, y, cv=2))
        with joblib.parallel_backend("threading"):
            search = GridSearchCV(pipe, {"logisticregression__C": [1, 2]}, cv=2, n_jobs=2).fit(X, y)
        print(search.predict(X))
        """
    assert paths_of(auto(DATA, program), "calls") == {
        "Pipeline.predict": 1,
        "Pipeline.predict > Own.transform": 1,
        "Pipeline.predict > LogisticRegression.predict": 1,
    }


def test_estimators_behave_as_before(auto):
    program = """
        import hashlib, inspect, pickle, sklearn
        from sklearn.svm import LinearSVC
        class Shift(TransformerMixin, BaseEstimator):
            def fit(self, X, y=None): return self
            def transform(self, X, by=0): return X + by
        pipe = make_pipeline(StandardScaler(), LinearSVC(random_state=0))
        try:
            pipe.predict(X)
        except sklearn.exceptions.NotFittedError as error:
            print(error)
        print(pipe.fit(X, y).predict(X), hasattr(pipe, "predict_proba"), hasattr(pipe, "transform"), clone(pipe))
        print(hashlib.sha1(pickle.dumps(pipe)).hexdigest(), pickle.loads(pickle.dumps(pipe.predict))(X))
        for method in (pipe.predict, type(pipe).predict, pipe.fit, pipe[0].transform, Shift.transform):
            print(inspect.signature(method), inspect.ismethod(method), method.__qualname__, method.__doc__)
        print(type(StandardScaler().set_output(transform="pandas").fit(X).transform(X)))
        sklearn.set_config(enable_metadata_routing=True)
        routed = make_pipeline(Shift().set_transform_request(by=True), LogisticRegression()).fit(X, y)
        print(routed.get_metadata_routing(), routed.predict(X, by=9))
        """
    pytest.importorskip("pandas")
    assert paths_of(auto(DATA, program), "errors")["Pipeline.predict"] == 1
