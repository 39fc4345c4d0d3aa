"""Change: none"""

from sklearn.ensemble import RandomForestClassifier
from workloads import fitted, scored, table

model = fitted(RandomForestClassifier(random_state=0, n_jobs=-1))
tables = [table(10_000, seed) for seed in range(12)]

with scored() as results:
    for rows in tables:
        results.append(model.predict_proba(rows))
