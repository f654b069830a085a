"""Failures that are shown to the user as they are."""


class IngleError(Exception):
    """Its message names the cause in plain words, in full sentences."""


class ModelFileError(IngleError):
    """The file is missing, damaged or not a model that Ingle can run."""


class TemplateError(IngleError):
    """The chat template refused the conversation."""


class ContextError(IngleError):
    """The prompt is longer than the context."""


class RequestError(IngleError):
    """What was asked for cannot be done with this model."""


class DeviceError(IngleError):
    """A device is absent, out of memory or gave wrong results."""


class DeviceMemoryError(DeviceError):
    """A device refused an allocation; a smaller plan may succeed."""


class NetworkError(IngleError):
    """A download could not be made."""


class AccessError(NetworkError):
    """The hub wants an access token, or another one."""


class EngineStoppedError(IngleError):
    """The engine process ended while it had work."""


class Cancelled(Exception):
    """The user stopped the work."""
