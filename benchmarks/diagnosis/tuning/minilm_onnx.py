"""Change: padded to the longest, batches of 16, 2 threads"""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from workloads import IS_CHANGED, scored, texts

tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))  # it pads to 128
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 2 if IS_CHANGED else 1
session = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), options)
sentences = texts(64)


def feed_for(sentence):
    tokens = tokenizer.encode(sentence)
    rows = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
    return {name: np.array([row]) for name, row in rows.items()}


def pooled(hidden, mask):
    return list((hidden * mask[..., None]).sum(1) / mask.sum(1, keepdims=True))


with scored() as results:
    if IS_CHANGED:
        all_inputs = [feed_for(sentence) for sentence in sentences]
        for batch_start in range(0, len(all_inputs), 16):
            batch = all_inputs[batch_start : batch_start + 16]
            feed = {name: np.concatenate([one[name] for one in batch]) for name in all_inputs[0]}
            is_used = (feed["attention_mask"] != 0).any(0)
            feed = {name: feed[name][:, is_used] for name in ("input_ids", "attention_mask", "token_type_ids")}
            outputs = session.run(None, feed)
            results += pooled(outputs[0], feed["attention_mask"])
    else:
        for sentence in sentences:
            feed = feed_for(sentence)
            outputs = session.run(None, feed)
            results += pooled(outputs[0], feed["attention_mask"])
