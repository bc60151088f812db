from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.checkpoints.settings import Key, Setting, settle
from rcnn_deploy.core.errors import InputError

VALUES = st.sampled_from([1, 2])


@given(st.lists(VALUES, max_size=1), st.lists(VALUES, max_size=3))
def test_a_stored_value_is_used_or_overruled_aloud_or_refused(in_config, stored):
    found = [Setting("side", value, "config") for value in in_config]
    found += [Setting("side", value, "checkpoint", f"at{n}") for n, value in enumerate(stored)]
    notes = []
    try:
        settled = settle({"side": Key(int, 9)}, found, "m.pth", notes)["side"]
    except InputError as error:
        assert not in_config and set(stored) == {1, 2} and "at0 = " in str(error)
        return
    origin = "config" if in_config else "checkpoint" if stored else "assumed"
    assert (settled.value, settled.origin) == ([*in_config, *stored, 9][0], origin)
    assert bool(notes) == any(value != settled.value for value in stored)
    assert bool(in_config) or len(set(stored)) <= 1
