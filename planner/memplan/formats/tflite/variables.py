"""Which resource variable each READ_VARIABLE and ASSIGN_VARIABLE means."""

from memplan.formats.tflite.model import Key, Model, Operation

_ACCESSES = ("READ_VARIABLE", "ASSIGN_VARIABLE")


def variable_names(model: Model) -> dict[Operation, str]:
    """Empty unless every handle goes straight from its VAR_HANDLE to such operators, and to no other."""
    operations = model.operations
    names: dict[Key | None, str] = {}
    for operation in operations:
        if operation.op == "VAR_HANDLE":
            options = operation.table.child(4)
            # Not the container too: two names that might mean one variable must count as one.
            names |= dict.fromkeys(operation.results, options.text(1).partition("\0")[0] if options else "")
    found = {}
    for operation in operations:
        handles = [key for key in operation.operands if key in names]
        if operation.op in _ACCESSES and handles and handles == [operation.operands[0]]:
            found[operation] = names[handles[0]]
        elif operation.op in _ACCESSES or handles:
            return {}
    return found
