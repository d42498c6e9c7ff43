"""The errors that a command reports as one message, with no traceback."""


class FakegenError(Exception):
    """Bad usage or input. The message names the place and the cause."""


class GenerationError(FakegenError):
    """An output could not be rendered or written."""
