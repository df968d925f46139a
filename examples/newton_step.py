"""Draw docs/images/newton-step.png: how a loss is approximated, and how λ shrinks a leaf."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

# A leaf of four rows with labels 1, 1, 1, 0, all predicted at p = 0.5.
labels = np.array([1, 1, 1, 0])
gradient, hessian = (0.5 - labels).sum(), 0.25 * len(labels)
values = np.linspace(-1, 3, 200)
change = np.logaddexp(0, values[:, None] * (1 - 2 * labels)).sum(axis=1) - len(labels) * np.log(2)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), sharey=True, layout="constrained")
left.plot(values, change, color="black", label="log loss")
left.plot(values, gradient * values, "--", label="first order: G w")
left.plot(values, gradient * values + hessian * values**2 / 2, label="second order: G w + H w²/2")
left.set(title="The second order has a minimum near the true one", ylabel="change in loss")

for penalty in (0, 1, 4):
    curvature = hessian + penalty
    best = -gradient / curvature
    label = f"λ = {penalty}: w = {best:.2g}"
    (curve,) = right.plot(values, gradient * values + curvature * values**2 / 2, label=label)
    right.plot(best, gradient * best / 2, "o", color=curve.get_color())
right.set(title="λ pulls the leaf, -G / (H + λ), towards zero")

for axes, corner in ((left, "upper center"), (right, "lower right")):
    axes.set(xlabel="leaf value w", ylim=(-1.2, 1.5))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc=corner)
figure.savefig(Path(__file__).parents[1] / "docs" / "images" / "newton-step.png", dpi=90)
