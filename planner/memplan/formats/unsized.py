"""The one message for tensors whose size a model leaves open."""

from collections.abc import Mapping

from memplan.util.errors import InputError, quoted

_MOST_NAMED = 200  # enough for any real model, and a damaged file cannot flood the terminal


def refuse_unsized(causes: Mapping[str, str]) -> None:
    """Raise if any tensor needs the user's help. `causes` says why, by the tensor's name; a cause may be empty."""
    if causes:
        raise InputError(unsized_text(causes))


def unsized_text(causes: Mapping[str, str]) -> str:
    named = [(quoted(name), f" ({cause})" if cause else "") for name, cause in causes.items()]
    if len(named) == 1:
        return (
            f"tensor {named[0][0]} cannot be sized{named[0][1]}; "
            "give its shape with --shape TENSOR=2x3, or its bytes with --size TENSOR=BYTES"
        )
    lines = [f"  {name}{cause}" for name, cause in named[:_MOST_NAMED]]
    if len(named) > _MOST_NAMED:
        lines.append(f"  and {len(named) - _MOST_NAMED:,} more")
    return (
        f"{len(named):,} tensors cannot be sized; give each its shape with --shape TENSOR=2x3, "
        "or its bytes with --size TENSOR=BYTES:\n" + "\n".join(lines)
    )
