"""The models on this computer, and those offered at the first run."""
