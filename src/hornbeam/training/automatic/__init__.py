"""``n_estimators="auto"``: quick candidate fits choose a `TrainingPlan` for one final fit.

Candidates boost at a high learning rate and stop on a hold-out. The final fit takes every row, and
covers the same distance (rounds times learning rate) in smaller steps. `docs/tuning.md` describes
each choice.
"""
