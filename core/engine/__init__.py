"""The engine process: `python -m core.engine CACHE_FOLDER`, speaking `core.protocol`."""
