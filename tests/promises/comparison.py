"""Compares what the site gives today with what an earlier version gave."""


def assert_compatible(new, old, place=""):
    """Checks that nothing in `old` is gone or has changed. A later version may add fields."""
    if isinstance(old, dict):
        for name, value in old.items():
            assert name in new, f"{place}.{name} is gone"
            assert_compatible(new[name], value, f"{place}.{name}")
    elif isinstance(old, list):
        assert len(new) == len(old), place
        for index, pair in enumerate(zip(new, old, strict=True)):
            assert_compatible(*pair, f"{place}[{index}]")
    elif place.endswith(".live_url") and "compare=" not in old:
        # The address of a chart whose frontier is over all points now has to say so.
        assert new == f"{old}&compare=all", place
    else:
        assert new == old, place
