"""Commands as people type them on Windows. The logic runs on any system."""

import pytest

from transports.shell_words import windows as shell_words


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        (r"C:\Users\me\config.toml", r"C:\Users\me\config.toml"),
        ("--stdio", "--stdio"),
        (r"C:\Jo O'Neil\a.toml", '"C:\\Jo O\'Neil\\a.toml"'),
        ("C:\\a b\\", r'"C:\a b\\"'),
        ("", '""'),
        ("a&b;c", '"a&b;c"'),
        ('a"&b', '"a""&b"'),
        ("$(a)`\u201d\n", '"`$(a)```\u201d`n"'),
    ],
)
def test_a_word_to_paste_stays_text(word, quoted):
    assert shell_words.join(["runtime", word]) == f"runtime {quoted}"


def test_a_program_in_quotes_is_called():
    assert shell_words.join([r"C:\a b\x.exe", "run"]) == r'& "C:\a b\x.exe" run'


def test_backslashes_are_parts_of_words():
    line = r"""node "C:\O'Neil\new.js" "C:\a b" \\host\x '{"a":1}'"""
    words = ["node", r"C:\O'Neil\new.js", r"C:\a b", r"\\host\x", '{"a":1}']
    assert shell_words.split(line) == words
    assert shell_words.split("") == []
