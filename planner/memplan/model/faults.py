"""What the verifier finds."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Fault:
    """One way in which a plan is unsafe. `str(fault)` is the message."""

    kind: str  # "clobber", "inplace", "deadlock", "bounds", "alignment", "block", "placement", "outputs" or "rewrite"
    message: str
    registers: tuple[str, ...] = ()  # for a clobber: the one that is lost, then the one that overwrites it
    tasks: tuple[str, ...] = ()
    memory: str | None = None
    bytes: tuple[int, int] | None = None  # half-open

    def __str__(self) -> str:
        return self.message
