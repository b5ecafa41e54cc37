"""A pytest suite that checks torch's kernels, decompositions and derivatives.

`calls`, `grammar`, `traces` and `trace_rows` read operator traces and need no torch.
"""
