"""Moving work out of a constructor to the place where its result is read.

`homes` finds the methods that did the work, `selection` the attributes that must move, and `slicing` the
statements behind them. `replay` writes those out again, `removal` takes them away, and `repair` joins it all.
"""
