"""The guards of annotated arguments: their table, and the code that tries them."""
