"""The tokenizers package's own Tokenizer."""

import pytest
from support import paths_of

pytest.importorskip("tokenizers")

TOKENIZER = """
from tokenizers import Tokenizer, models, pre_tokenizers
tokenizer = Tokenizer(models.WordLevel({"?": 0, "a": 1, "b": 2}, "?"))
tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
"""


def test_direct_calls(auto):
    program = """
        import copy, pickle
        tokenizer.save("tokenizer.json")
        tokenizer = copy.deepcopy(pickle.loads(pickle.dumps(Tokenizer.from_file("tokenizer.json"))))
        print(type(tokenizer) is Tokenizer, tokenizer.encode("a b").ids, tokenizer.encode.__name__)
        tokenizer.enable_padding()
        print([encoding.ids for encoding in tokenizer.encode_batch(["a", "a b a"])])
        print(tokenizer.decode([1]), tokenizer.decode_batch([[1], [2]]))
        print(pickle.loads(pickle.dumps(tokenizer.decode))([2]))
        try: tokenizer.encode(None)
        except TypeError as error: print(error)
        """
    assert paths_of(auto(TOKENIZER, program), "calls", "errors", "counters", loading=True) == {
        "Tokenizer.from_file": (1, 0, {}),
        "tokenize": (3, 1, {"real tokens": 6, "padded tokens": 8}),
        "detokenize": (3, 0, {}),
    }


@pytest.mark.warm("transformers")
def test_one_row_when_transformers_calls_it(auto):
    pytest.importorskip("transformers")
    program = """
        from transformers import PreTrainedTokenizerFast
        outer = PreTrainedTokenizerFast(tokenizer_object=tokenizer)
        print(outer(["a b"]), outer.decode([1]), outer.batch_decode([[1], [2]]))
        """
    rows = [(row["path"], row["calls"]) for row in auto(TOKENIZER, program).operations()]
    assert rows == [("tokenize", 1), ("detokenize", 1), ("detokenize", 1)]
