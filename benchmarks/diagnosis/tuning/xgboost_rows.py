"""Change: batches of 256"""

import numpy as np
from workloads import IS_CHANGED, fitted, scored, table
from xgboost import XGBClassifier

model = fitted(XGBClassifier(n_jobs=1))
rows = table(5120)

with scored() as results:
    if IS_CHANGED:
        all_inputs = [row.reshape(1, -1) for row in rows]
        for batch_start in range(0, len(all_inputs), 256):
            outputs = model.predict_proba(np.concatenate(all_inputs[batch_start : batch_start + 256]))
            results += outputs.tolist()
    else:
        for row in rows:
            results += model.predict_proba(row.reshape(1, -1)).tolist()
