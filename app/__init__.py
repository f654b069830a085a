"""The application: command line, settings, chats and the client of the engine process."""
