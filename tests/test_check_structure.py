"""The structure check of `make lint`, on made-up packages."""

import pytest

from tests.check_structure import main


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    def check(**sources):
        (tmp_path / "made_up").mkdir()
        for name, source in {"__init__": "", **sources}.items():
            (tmp_path / f"made_up/{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        return main(["made_up"]), capsys.readouterr().out

    return check


def test_a_sound_package_passes(check):
    assert (
        check(a="from . import b, c\nclass A: ...", b="from .c import C", c="class C: ...")[0] == 0
    )


@pytest.mark.parametrize(
    "source",
    [
        "import os\nimport made_up.a",
        "if TYPE_CHECKING:\n    from .a import A",
        "def later():\n    from . import a",
    ],
)
def test_a_cycle_fails_and_is_printed(check, source):
    status, output = check(a="from . import b", b="from . import c", c=source)
    assert status == 1
    assert sorted(output.splitlines()) == [
        "  made_up.a imports made_up.b (line 1)",
        "  made_up.b imports made_up.c (line 1)",
        "  made_up.c imports made_up.a (line 2)",
        "Import cycle:",
    ]


def test_separate_cycles_are_all_printed(check):
    _, output = check(
        __init__="from . import a", a="import made_up", b="from . import c", c="from . import b"
    )
    assert output.count("Import cycle:") == 2


@pytest.mark.parametrize(
    "source", ["class Job: ...", "class _Job: ...", "def f():\n class Job: ..."]
)
def test_a_class_name_in_two_modules_fails(check, source):
    assert check(a="class Job: ...", b=source) == (
        1,
        "The class name Job is defined in made_up/a.py and made_up/b.py\n",
    )


@pytest.mark.parametrize("test", ["sys.platform == 'win32'", 'os.name != "nt"'])
def test_only_a_packages_init_may_ask_for_windows(check, test):
    status, output = check(__init__=f"if {test}: ...", a=f"assert {test}", b=f"\nif {test}: ...")
    assert (status, output.split()[0], output.count("\n")) == (1, "made_up/b.py:2", 1)
