"""The `runtime` command."""

import sys
from typing import Any, Final

# Each command's module is imported only when it runs, so that `run` starts quickly.
_MODULES: Final = {
    "run": ["run", "serve"],
    "instance": ["attach", "stop", "instance"],
    "service": ["service"],
    "oneshot": ["check", "tools", "grants"],
    "tool_commands": ["describe", "call"],
    "login": ["login", "logout"],
    "control": ["status", "logs", "reconnect", "enable", "disable", "trust"],
    "add_command": ["add", "remove"],
    "setup_command": ["setup"],
    "secret_command": ["secret"],
    "cluster": ["cluster"],
    "calls": ["calls"],
    "import_command": ["import"],
    "console": ["console"],
}


class _EntryPoint:
    """Stands for the click group. A window keeps `attach` all day, so that does without click."""

    def __call__(self, *args: Any, **options: Any) -> Any:
        if sys.argv[1:2] == ["attach"] and not (args or options):
            # msgspec does without this module, which would take a seventh of our start.
            sys.modules.setdefault("typing_extensions", None)  # type: ignore[arg-type]
            from runtime.attach import command

            del sys.modules["typing_extensions"]
            if arguments := command.parse(sys.argv[2:]):
                sys.exit(command.attach(*arguments))
        from runtime import terminal

        terminal.set_up_text()
        # Else click would put the value of `${TOKEN}` or the matches of `*` in an argument.
        return self.main(*args, windows_expand_args=False, **options)

    def __getattr__(self, name: str) -> Any:
        from .group import make_group

        return getattr(make_group(_MODULES), name)


main: Final = _EntryPoint()
