"""The repair for work that a constructor does once, and that a gradient needs done on every step.

The constructor is split in two. What depends on a weight is written out again where the result is read; every
other value that it takes is captured in an attribute.

    homes        which methods did the work, and what the walk saw in them
    relatives    who else mentions the class's attributes
    uses         what each of those readers does with the value
    dependence   which statements compute with a weight
    selection    which attributes move, and whether their readers can bear that
    constancy    which values will be the same when they are read again
    slicing      the statements behind the moved attributes, and the values that they take
    captures     the attributes that keep those values
    writing      the new constructor, and the code in `call` or in properties
    conversions  a conversion that hands a variable on, for variable-snapshot
    deferring    a `DeferredTensor`, for TensorFlow Probability's own classes
    repair       all of these, for a finding, and the choice between `call` and properties
"""
