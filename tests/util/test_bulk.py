"""The helpers for large graphs give what the plain way gives."""

import dataclasses
import pickle
import random

import numpy as np
import pytest

from memplan.model.graph import Register, Task
from memplan.util.bulk import amend, ints
from memplan.util.ragged import group_by_owner, ragged


@pytest.mark.parametrize(
    ("kind", "fields"), [(Register, {"id": "r", "bytes": 4}), (Task, {"id": "t", "order_in_graph": 3})]
)
def test_a_quick_record_is_an_ordinary_one(kind, fields):
    made = kind(**fields)
    assert dataclasses.asdict(made) == {field.name: field.default for field in dataclasses.fields(kind)} | fields
    assert type(made) is kind and made == pickle.loads(pickle.dumps(made))
    assert amend(made, id="other") == dataclasses.replace(made, id="other") != made
    for record in (made, amend(made)):
        with pytest.raises(dataclasses.FrozenInstanceError):
            record.id = "other"
    with pytest.raises(TypeError):
        kind(id="incomplete")
    with pytest.raises(AttributeError):
        amend(made, unknown=1)


@pytest.mark.parametrize("seed", range(30))
def test_ragged_arrays_behave_as_lists_of_lists(seed):
    rng = random.Random(seed)
    lists = [rng.choices(range(6), k=rng.choice([0, 0, 1, 5])) for _ in range(seed % 8)]
    packed, picks = ragged(lists), rng.choices(range(len(lists)), k=2 * len(lists))
    assert packed.tolist() == [packed.at(index) for index in range(len(lists))] == lists
    assert packed.take(ints(picks)).tolist() == [lists[index] for index in picks]
    assert packed.only(packed.items > 2).tolist() == [[item for item in own if item > 2] for own in lists]
    assert packed.joined(packed).tolist() == lists * 2
    mixed = np.random.default_rng(seed).permutation(len(packed.items))
    assert group_by_owner(packed.owners[mixed], packed.items[mixed], len(lists)).tolist() == [
        sorted({*o}) for o in lists
    ]
