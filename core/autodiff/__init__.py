"""Reverse-mode derivatives, as a transform from a typed graph to a generic one.

    call ─capture→ typed graph ─normal_form, adjoint_buffers→ normal form
         ─forward, backward→ generic graph, which calls NumPy

A derivative is thus code like any other: it runs in the base tier, is specialised and fused, takes
side exits, and can be differentiated again. It starts by checking what its typed graph assumed, and
`cache` keeps one for each signature. Only `directives` is imported before a gradient is called.
"""
