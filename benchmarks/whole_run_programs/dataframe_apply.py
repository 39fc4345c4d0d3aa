import pandas as pd
from steps import PASSES, infer, nms, prepare, stopwatch

table = pd.DataFrame({"number": range(PASSES)})
with stopwatch():
    table["found"] = table.apply(lambda row: len(nms(infer(prepare()))), axis=1)
