import json

import pytest

from actors.catalog import Entry
from actors.catalog.search import SearchIndex

TOOLS = {
    "createPullRequest": {"description": "Propose changes on GitHub."},
    "list_issues": {"description": "List the issues of a repository."},
    "forecast": {"description": "查询城市的天气预报"},
    "translate": {"description": "翻译文本"},
    "send": {"inputSchema": {"properties": {"recipient_email": {}}}},
    "nb": {"_meta": {"searchHint": "jupyter"}},
}


def entry(name, definition):
    body = json.dumps({"inputSchema": {}} | definition).encode()
    return Entry("s", name, f"mcp__s__{name}", body, body)


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("creating a pull request", "createPullRequest"),
        ("github", "createPullRequest"),
        ("ISSUE", "list_issues"),
        ("北京明天天气", "forecast"),
        ("email", "send"),
        ("Jupyter", "nb"),
        ("mcp__s__translate", "translate"),
    ],
)
def test_the_best_match_comes_first(query, wanted):
    index = SearchIndex([entry(*each) for each in TOOLS.items()])
    assert [each.original for each in index.search(query, 1)] == [wanted]


def test_nothing_matches_nothing():
    assert SearchIndex([]).search("a", 5) == SearchIndex([entry("a", {})]).search("?", 5) == []


def test_stop_words_alone_make_no_match():
    index = SearchIndex([entry(*each) for each in [*TOOLS.items(), ("get_me", {})]])
    assert index.search("feed the cat for me", 5) == []
    assert [each.original for each in index.search("me", 5)] == ["get_me"]


def test_joined_indexes_score_as_one_does():
    entries = [entry(*each) for each in TOOLS.items()]
    joined = SearchIndex.joined([SearchIndex(each) for each in (entries[:1], [], entries[1:])])
    for query in "list the issues on github", "send":
        assert joined.scores(query) == SearchIndex(entries).scores(query) != {}


def test_everyday_words_find_tool_words_but_count_for_less():
    tools = ["read_issue", "read_ticket", "post_message"]
    index = SearchIndex([entry(name, {}) for name in tools])
    assert [each.original for each in index.search("tickets", 5)] == ["read_ticket", "read_issue"]
    assert [each.original for each in index.search("notifying Ann", 5)] == ["post_message"]


def test_the_longest_phrase_of_the_glossary_wins():
    assert SearchIndex.tool_words("get") == SearchIndex.tool_words("") == []
    assert SearchIndex.tool_words("put") == ["add", "move"]
    assert SearchIndex.tool_words("put back the folder") == ["undo revert", "directory"]
