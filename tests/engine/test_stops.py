from hypothesis import given
from hypothesis import strategies as st

from ovship.engine.stops import StopFilter


@given(st.lists(st.text("abc", max_size=4), max_size=8), st.lists(st.text("abc", min_size=1, max_size=3), max_size=3))
def test_the_result_does_not_depend_on_how_the_text_is_split(pieces, stops):
    whole = "".join(pieces)
    ends = [(whole.index(stop) + len(stop), whole.index(stop)) for stop in stops if stop in whole]
    cut = StopFilter(stops)
    assert "".join(map(cut.feed, pieces)) + cut.flush() == (whole[: min(ends)[1]] if ends else whole)
    assert cut.stopped == bool(ends)
