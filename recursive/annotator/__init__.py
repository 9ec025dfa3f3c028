"""Write a model's inferred types into its source, for `recursive annotate`.

`proposals` picks the annotations and words them for one module, and `editing` inserts them.
"""
