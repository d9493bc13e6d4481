"""What this terminal has and the shared instance would lack, which has a new login's variables."""

import os
from contextlib import suppress
from functools import cached_property
from typing import Final

from runtime.config import Config, ServerConfig, system
from runtime.config.clients.values import rewritten
from runtime.config.expansion import Expander, Unresolved, read_env_file, variable_in
from runtime.config.files import Table, base_folder
from runtime.control.environment import login_environment
from transports.credentials.store_key import KEY_VARIABLE
from transports.stdio.system import find_program

_EXPORT: Final = f"{system.SET_VARIABLE}, and run `runtime stop`"


class LoginShell:
    """It is run at most once, and only if an entry depends on it."""

    def lacks(self, entry: Table, server: ServerConfig, config: Config) -> str | None:
        """Returns what an entry needs that only this terminal has. `server` is it, resolved."""
        in_files: dict[str, str] = {}
        for path in filter(None, [config.env_file, server.env_file]):
            with suppress(Unresolved):
                in_files |= read_env_file(path)
        expand = Expander(os.environ, base_folder(config.path), reads_secrets=True)

        def note_variables(text: str) -> str:
            with suppress(Unresolved):
                expand.text(text)
            return text

        rewritten(entry, note_variables)
        inherited = server.inherit_env if isinstance(server.inherit_env, tuple) else ()
        not_in_files = (each for each in expand.used if variable_in(in_files, each) is None)
        for name in *not_in_files, *inherited:
            if os.environ.get(name) and not variable_in(self._environment, name):
                return f"only this terminal has the variable {name}; {_EXPORT}"
        program = (server.command, *server.args)[system.program_of(server.command, server.args)[1]]
        if os.path.dirname(program) or variable_in(server.env, "PATH") is not None:
            return None
        found = find_program(program, os.environ)
        if found and not find_program(program, self._environment):
            return f"only this terminal's PATH has {program}; give it as {found}"
        return None

    def lacks_key(self) -> str | None:
        """Returns why the instance would not find the secrets that are stored from here."""
        if (key := os.environ.get(KEY_VARIABLE)) and key != self._environment.get(KEY_VARIABLE):
            return f"only this terminal has this {KEY_VARIABLE}; {_EXPORT}"
        return None

    @cached_property
    def _environment(self) -> dict[str, str]:
        # No client's entry is given the key.
        ours = {name: value for name, value in os.environ.items() if name != KEY_VARIABLE}
        return login_environment(ours, warn=lambda _: None)
