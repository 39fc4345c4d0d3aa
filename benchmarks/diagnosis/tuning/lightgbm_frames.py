"""Change: batches of 256"""

import pandas as pd
from lightgbm import LGBMClassifier
from workloads import IS_CHANGED, fitted, scored, table


def as_frame(rows):
    return pd.DataFrame(rows, columns=[f"feature_{at}" for at in range(rows.shape[1])])


model = fitted(LGBMClassifier(n_jobs=1, verbose=-1), as_frame)
frame = as_frame(table(1024))

with scored() as results:
    if IS_CHANGED:
        all_inputs = [frame.iloc[[at]] for at in range(len(frame))]
        for batch_start in range(0, len(all_inputs), 256):
            outputs = model.predict_proba(pd.concat(all_inputs[batch_start : batch_start + 256]))
            results += outputs.tolist()
    else:
        for at in range(len(frame)):
            results += model.predict_proba(frame.iloc[[at]]).tolist()
