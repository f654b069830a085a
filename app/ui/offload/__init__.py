"""The dialog that shows where a model runs, and lets the user drag it elsewhere."""
