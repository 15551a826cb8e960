"""The errors that are reported to users as one line."""


class UsageError(ValueError):
    """Invalid usage or input. The command line exits 2."""


class MachineError(RuntimeError):
    """The machine cannot run the request; the message gives the fix. The command line exits 1."""


class Unsupported(Exception):
    """Raised by an implementation that does not support a problem. The message is the reason for the skip."""


class VerificationError(Exception):
    """An implementation failed a check. Its case is an error, and no time is reported."""
