"""`FitOptions` in, a result out. `fit.py` has the one order of steps."""
