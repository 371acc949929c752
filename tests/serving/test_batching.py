from hypothesis import given, settings
from hypothesis import strategies as st

from modelpress.serving.prediction import CALL_IN_TOKENS, TOKENS_PER_BATCH, _alike


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 20) | st.integers(0, 700), max_size=100))
def test_every_text_is_in_one_batch_with_little_padding(lengths):
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    batches = list(_alike(order, lengths))
    assert [number for batch in batches for number in batch] == order
    for sizes in ([lengths[number] for number in batch] for batch in batches):
        assert len(sizes) * max(sizes) - sum(sizes) <= CALL_IN_TOKENS
        assert len(sizes) == 1 or len(sizes) * max(sizes) <= TOKENS_PER_BATCH


def test_texts_of_one_length_share_a_batch():
    assert list(_alike(range(5), [9, 9, 10, 60, 60])) == [[0, 1, 2], [3, 4]]
