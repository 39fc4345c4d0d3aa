"""spaCy. `make test-libraries` runs these."""

import importlib.util

import pytest
from support import paths_of

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("spacy"), reason="run by `make test-libraries`")

TAGGER = """
    import sys
    sys.modules["torch"] = None  # thinc would import it, which is slow
    import spacy
    from spacy.training import Example
    spacy.util.fix_random_seed(0)
    nlp, texts = spacy.blank("en"), ["Cats sleep", "Dogs bark", "Birds sing"]
    nlp.add_pipe("tagger")
    examples = [Example.from_dict(nlp.make_doc(text), {"tags": ["N", "V"]}) for text in texts]
    nlp.initialize(lambda: examples)
    def tags(docs): return [token.tag_ for doc in docs for token in doc]
    """


def test_spacy_predictions_and_loading_get_rows_and_training_none(auto):
    program = """
        nlp.update(examples)
        nlp.evaluate(examples)
        nlp.to_disk("tagger")
        nlp = spacy.load("tagger")
        print(tags([nlp(texts[0])]), tags(nlp.pipe(texts)), tags(nlp.pipe(iter(texts[:2]))))
        print([number for _, number in nlp.pipe(zip(texts, range(3)), as_tuples=True)])
        """
    assert paths_of(auto(TAGGER, program), "stage", "calls", "items", loading=True) == {
        "spacy.blank": (None, 1, 0),
        "spacy.load": (None, 1, 0),
        "spacy.English": ("inference", 1, 1),
        "spacy.English > tokenize": ("preprocessing", 1, 0),
        "spacy.English.pipe": ("inference", 3, 8),
        "spacy.English.pipe > tokenize": ("preprocessing", 8, 0),
    }


def test_a_pipeline_that_runs_no_trained_component_is_not_inference(auto):
    program = """
        rules = spacy.blank("de")
        rules.add_pipe("sentencizer")
        print(len(list(rules("Eins. Zwei.").sents)), tags(nlp.pipe(texts, disable=["tagger"])))
        """
    report = auto(TAGGER, program)
    assert paths_of(report, "items") == {"spacy.German": 1, "spacy.English.pipe": 3}
    assert "inference" not in paths_of(report, "stage").values()


def test_a_pipeline_behaves_the_same(auto):
    program = """
        import inspect, pickle
        print(inspect.isgeneratorfunction(nlp.pipe), inspect.isgenerator(nlp.pipe(texts)))
        print(list(inspect.signature(nlp.pipe).parameters), tags(pickle.loads(pickle.dumps(nlp)).pipe(texts)))
        print(tags(nlp.pipe(texts, n_process=2, batch_size=1)))
        docs = nlp.pipe((print("read", text) or text for text in texts), batch_size=1)
        print(next(docs), docs.close())
        try: nlp(5)
        except ValueError as error: print(error)
        """
    assert paths_of(auto(TAGGER, program), "calls")["spacy.English.pipe"] == 3
