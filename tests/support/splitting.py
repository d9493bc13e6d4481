from hypothesis import strategies as st

cuts = st.lists(st.integers(1, 24), min_size=1, max_size=8)


def pieces(data, sizes):
    """`data`, cut into pieces of these sizes, over and over."""
    start = 0
    while start < len(data):
        for size in sizes:
            if piece := data[start : start + size]:
                yield piece
            start += size
