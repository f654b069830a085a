"""The API server: OpenAI's and KoboldCpp's routes, on the model that the window has too."""
