import pytest

from shardctl.workers.risk.changes import changed_functions

SOURCE = b"""
LIMIT = 1

@cached
def outer():
    def inner():
        return 2

class Box:
    size = 3

    if True:
        async def method(self):
            return 4
"""


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        (b"= 1", b"= 0", {""}),
        (b"= 3", b"= 0", {""}),
        (b"@cached", b"@other", {"outer"}),
        (b"return 2", b"return 0", {"outer"}),
        (b"return 4", b"return 0", {"Box.method"}),
        (b"def outer", b"def renamed", {"outer", "renamed"}),
        (b"class Box", b"# Why.\n\nclass Box", set()),
        (b"\n", b"\r\n", set()),
        (b"\nLIMIT", b"\xef\xbb\xbf\nLIMIT", set()),
        (b"return 2", b"return (", {""}),
        (b"return 2", b"\0", {""}),
    ],
)
def test_an_edit_is_attributed_to_the_outermost_function_around_it(old, new, changed):
    assert changed_functions(SOURCE, SOURCE.replace(old, new)) == changed
