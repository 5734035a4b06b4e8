"""The exceptions of code capture."""

from blockx_runtime.errors import InvalidError


class CaptureError(InvalidError):
    """A callable uses something that cannot be sent to a worker. The message names that object."""


class UnserializableError(Exception):
    """Holds only the reason. `CodeBuilder.run_step` adds the step's subject and raises `CaptureError`."""


class PendingDependencyError(Exception):
    """A value refers to an object that is still being serialized, so the current step must be retried later."""
