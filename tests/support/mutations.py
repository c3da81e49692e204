"""Seeded damage to files. Most of it keeps the outer encoding whole, so that it reaches the code behind the parser."""

import io
import json
import os
import re
import zipfile

ROUNDS = int(os.environ.get("MEMPLAN_FUZZ_ROUNDS", "20"))
ODD_NUMBERS = [-1, 0, 1, 2, 3, 7, 64, 255, 2**31 - 1, 2**31, 2**32, 2**62, 2**63 - 1, -(2**31), -(2**63)]
ODD_VALUES = [None, 1.5, 1e308, 10**400, True, "", "a", "\ud800", "\0", [], [[]], ["a"], [0], [-1], {}, {"a": 1}]


def mutated_bytes(rng, data):
    for _ in range(rng.choice([1, 1, 3])):
        at = rng.randrange(len(data) or 1)
        span = rng.choice([1, 1, 1, 8, 200])
        data = rng.choice(
            [
                data[:at] + rng.randbytes(rng.choice([0, 1, 1])) + data[at + 1 :],
                data[:at] + data[at + span :],
                data[: at + span] + data[at:],
                data[:at] + bytes(len(data[at : at + span])) + data[at + span :],
            ]
        )
    return data


def mutated_text(rng, data):
    """A word or a number becomes another, or a line goes or stands twice."""
    for _ in range(rng.choice([1, 1, 3])):
        found = list(re.finditer(rng.choice([rb"\d+", rb"\d+", rb"\w+", rb"[^\n]*\n"]), data))
        one = rng.choice(found)
        other = rng.choice(
            [b"", one[0] * 2, b"%d" % rng.choice(ODD_NUMBERS), rng.choice(found)[0], rng.choice(found)[0]]
        )
        data = data[: one.start()] + other + data[one.end() :]
    return data


def mutated_words(rng, data):
    """For FlatBuffers, whose offsets, lengths and indices are aligned words."""
    changed = bytearray(data)
    for _ in range(rng.choice([1, 1, 3])):
        width = rng.choice([2, 4, 4])
        at = rng.randrange(8 // width, len(data) // width) * width
        value = rng.choice([*ODD_NUMBERS, int.from_bytes(data[at : at + width], "little") + rng.choice([-4, -1, 1, 4])])
        changed[at : at + width] = (value % 256**width).to_bytes(width, "little")
    return bytes(changed)


def _places(holder):
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])


def mutated_json(rng, data):
    document = json.loads(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        places = list(_places(document))
        holder, key = rng.choice(places)
        kin = [other[name] for other, name in places if type(other[name]) is type(holder[key])]
        namesakes = [other[name] for other, name in places if name == key]
        action = rng.randrange(8)
        if action == 0 and len(places) > 1:
            del holder[key]
        elif action == 1 and isinstance(holder, list):
            holder.insert(key, json.loads(json.dumps(holder[key])))
        else:
            odd = ODD_NUMBERS if type(holder[key]) is int else ODD_VALUES
            holder[key] = json.loads(json.dumps(rng.choice(rng.choice([kin, namesakes, namesakes, odd, ODD_VALUES]))))
    return json.dumps(document).encode()


def mutated_archive(rng, data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        [name] = [name for name in archive.namelist() if name.endswith("models/model.json")]
        model = mutated_json(rng, archive.read(name))
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(name, model)
    return content.getvalue()


def _fields(message):
    for field, value in message.ListFields():
        yield message, field, value
        if field.message_type:
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from _fields(item)


def mutated_message(kind):
    """A mutation for the protobuf message class `kind`. It picks a field first, so that rare ones get their turn."""

    def mutate(rng, data):
        root = kind.FromString(data)
        for _ in range(rng.choice([1, 1, 2, 4])):
            by_field = {}
            for message, field, value in _fields(root):
                by_field.setdefault(field.full_name, []).append((message, field, value))
            if by_field:
                _change_field(rng, rng.choice(list(by_field.values())))
        return root.SerializeToString()

    return mutate


def _change_field(rng, namesakes):
    (message, field, value), (_, _, other) = rng.choice(namesakes), rng.choice(namesakes)
    repeated = hasattr(value, "append")
    new = rng.choice(other) if repeated else other
    if isinstance(new, int) and rng.random() < 0.6:
        new = rng.choice([*ODD_NUMBERS, new - 1, new + 1, rng.randrange(30)])
    try:
        if not repeated:
            message.ClearField(field.name) if field.message_type or rng.random() < 0.2 else setattr(
                message, field.name, new
            )
        elif rng.random() < 0.3:
            del value[rng.randrange(len(value))]
        elif field.message_type or rng.random() < 0.3:
            value.append(new)
        else:
            value[rng.randrange(len(value))] = new
    except (ValueError, TypeError):
        message.ClearField(field.name)  # the number does not suit the field
