"""The vector layer, and how a kernel written against it becomes cached machine code."""
