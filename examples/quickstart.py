"""Train, score, save and load a classifier on the breast cancer table that scikit-learn ships."""

import tempfile
from pathlib import Path

from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import hornbeam as hb

table = load_breast_cancer()
labels = table.target_names[table.target]
X_train, X_test, y_train, y_test = train_test_split(
    table.data, labels, stratify=labels, random_state=0
)

classifier = hb.Classifier().fit(X_train, y_train)
risk = classifier.predict_proba(X_test)[:, 1]
print(f"Trained {classifier.best_iteration_} rounds on {len(X_train)} rows")
print(f"Accuracy on {len(X_test)} other rows: {classifier.score(X_test, y_test):.3f}")
print(f"AUC: {roc_auc_score(y_test, risk):.3f}")

print("Columns by share of gain:")
shares = classifier.feature_importances_
for column in shares.argsort()[::-1][:5]:
    print(f"  {table.feature_names[column]:<24}{shares[column]:.1%}")

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "tumours.hbm"
    classifier.model_.save(path)
    model = hb.load(path)
print(f"Saved and loaded, the model gives the first row a {model.predict(X_test)[0]:.1%} chance")
print(f"of being {classifier.classes_[1]}. It is {y_test[0]}.")
