"""credit_scoring.py [TABLE.parquet TARGET SPECIAL_VALUES.csv [COLUMN=1 | COLUMN=-1 ...]]"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
from bureau import write_sample
from sklearn.model_selection import train_test_split

from hornbeam import Classifier, credit

folder = Path(tempfile.mkdtemp(prefix="scorecard-"))
table, target, mapping, *trends = sys.argv[1:] or write_sample(folder)
loans, codes = pd.read_parquet(table), credit.read_special_values(mapping)
X, X_new, y, y_new = train_test_split(loans.drop(columns=target), loans[target], random_state=0)
directions = {column: int(sign) for column, sign in (trend.rsplit("=", 1) for trend in trends)}
classifier = Classifier(special_values=codes, monotone_constraints=directions).fit(X, y)
card = credit.Scorecard(classifier, points=600, odds=50, pdo=20, population=X[y == 0])
scores = card.score(X_new)
print(pd.DataFrame({"score": scores} | card.reasons(X_new, top=2).table()).head().to_string())
card.report(folder / "report.html", development=(X, y), validation=(X_new, y_new))
card.export(folder / "score.sql")
print(f"Validation Gini {credit.gini(y_new, -scores):.3f}. The report and SQL are in {folder}")
