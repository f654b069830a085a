"""Models on other computers, behind OpenAI's API."""
