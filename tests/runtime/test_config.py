import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from runtime.config import Address, Config, ConfigError, ServerConfig, load
from runtime.config.converter import keys_of
from runtime.config.files import MAX_SIZE
from runtime.config.system import PROJECT_VARIABLES


@pytest.fixture
def read(tmp_path):
    def read(content, name="config.toml", **environ):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        text = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(path, environ)

    return read


def test_a_file_as_people_save_it(read, tmp_path):
    clean = read(
        '[endpoint]\nhttp = "127.0.0.1:9"\n[servers.a]\ncommand = "x"\nargs = ["//", "1.10"]'
    )
    assert (clean.endpoint.http, clean.servers["a"].cwd) == (Address("127.0.0.1", 9), tmp_path)
    for name, text in {
        "B.TOML": '\ufeff[Endpoint]\r\nHTTP = 9\r\n[Servers.a]\r\nType = "STDIO"\r\n'
        "Command = 'x' # note\r\nargs = ['//', 1.10]\r\n",
        "c.json": '\ufeff// note\r\n{"endpoint": {"http": ":9"}, /* "x" */ "mcpServers":\r\n'
        '{"a": {"command": "x", "args": ["//", "1.10",], "env": null},},}',
    }.items():
        saved = read(text, name)
        assert (saved.endpoint, saved.servers) == (clean.endpoint, clean.servers)


def test_variables(read, tmp_path):
    (tmp_path / ".env").write_text("FROM_FILE=1\nBOTH=file\n")
    servers = read(
        """
        [servers.a]
        command = "x"
        args = ["${A}", "${EMPTY:-d}", "${NO:-${A}}", "$${A}", "$A"]
        env_file = ".env"
        env = { BOTH = "entry", DEBUG = true }
        [servers.b]
        command = "${MISSING}"
        """,
        A="a",
        EMPTY="",
    ).servers
    assert servers["a"].args == ("a", "d", "a", "${A}", "$A")
    assert servers["a"].env == {"FROM_FILE": "1", "BOTH": "entry", "DEBUG": "true"}
    assert servers["a"].problem is None and "MISSING is not set" in servers["b"].problem


def test_the_environment_gives_defaults_and_the_file_wins(read):
    config = read(
        '[limits]\nlocal_connects = 1\n[servers.a]\ncommand = "x"\ncall_timeout = 9',
        MCP_TIMEOUT="1500",
        MCP_TOOL_TIMEOUT="2000",
        MCP_SERVER_CONNECTION_BATCH_SIZE="7",
        MCP_REMOTE_SERVER_CONNECTION_BATCH_SIZE="8",
    )
    assert (config.servers["a"].connect_timeout, config.servers["a"].call_timeout) == (1.5, 9)
    assert (config.limits.local_connects, config.limits.remote_connects) == (1, 8)
    with pytest.raises(ConfigError, match="MCP_TIMEOUT must be a whole number"):
        read("", MCP_TIMEOUT="30s")


def test_claude_files(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    remote = {"type": "streamable-http", "url": "https://a.test/mcp", "timeout": 5000}
    projects = {
        str(tmp_path): {"mcpServers": {"b": {"command": "x"}}},
        "/other": {"mcpServers": {"c": {}}},
    }
    file = {"numStartups": 3, "preferences": {}, "mcpServers": {"a": remote}, "projects": projects}
    config = read(file, ".claude.json")
    assert (list(config.servers), config.warnings) == (["a", "b"], ())
    assert (config.servers["a"].type, config.servers["a"].call_timeout) == ("http", 5)


def test_editor_files(read, tmp_path):
    entry = {"command": "x", "args": ["${workspaceFolder}", "${env:A}", "${input:api-key}"]}
    for name, file in {
        ".vscode/mcp.json": {"inputs": [{"id": "api-key"}], "servers": {"a": entry | {"dev": {}}}},
        ".vscode/settings.json": {"editor.tabSize": 2, "mcp": {"servers": {"a": entry}}},
        ".cursor/mcp.json": {"mcpServers": {"a": entry}},
    }.items():
        assert read(file, name, A="a", API_KEY="k").servers["a"].args == (str(tmp_path), "a", "k")


def test_codex_file(read):
    local, remote = read(
        """
        model = "some-model"
        [permissions.workspace.network]
        enabled = true
        [mcp_servers.local]
        command = "x"
        env_vars = ["A"]
        enabled = false
        startup_timeout_sec = 20
        enabled_tools = ["t"]
        [mcp_servers.remote]
        url = "https://a.test/mcp"
        bearer_token_env_var = "TOKEN"
        http_headers = { One = "1" }
        env_http_headers = { Two = "TWO", Absent = "ABSENT" }
        """,
        TOKEN="sesame",
        TWO="2",
    ).servers.values()
    assert (local.disabled, local.inherit_env, local.connect_timeout) == (True, ("A",), 20)
    assert local.include_tools == ("t",)
    assert remote.headers == {"One": "1", "Two": "2", "Authorization": "Bearer sesame"}


def test_gemini_file(read):
    servers = {
        "a": {
            "httpUrl": "https://a.test",
            "headers": {"K": "$A"},
            "trust": True,
            "excludeTools": ["t"],
        },
        "b": {"url": "https://a.test/sse"},
    }
    file = {"ui": {}, "mcp": {"excluded": ["b"]}, "mcpServers": servers}
    a, b = read(file, ".gemini/settings.json", A="a").servers.values()
    assert (a.type, a.headers, a.exclude_tools) == ("http", {"K": "a"}, ("t",))
    assert (b.type, b.disabled) == (None, True)


@pytest.mark.parametrize(
    "text, complaint",
    [
        ('[servers.a]\ncomand = "x"', "servers.a.comand: unknown key; did you mean `command`?"),
        ('{"mcpServers": {"a": {"comand": "x"}}}', "did you mean `command`?"),
        ('{"mcpServer": {}}', "did you mean `servers`?"),
        ("[sever.a]", "sever: unknown key; did you mean `servers`?"),
        ('[servers.a]\ncommand = "x"\nargs = "-y pkg"', "servers.a.args: expected a list"),
        ('[servers.a]\ncommand = "x"\nargs = [{}]', "servers.a.args[0]: expected text"),
        ('[servers.a]\ncommand = "x"\ndisabled = "false"', "true or false"),
        ('[servers.a]\ncommand = "x"\ncall_timeout = nan', "a number of seconds"),
        ('[servers.a]\ncommand = "x"\nproblem = "y"', "servers.a.problem: unknown key"),
        ('[servers.a]\ntype = "htpp"', 'did you mean "http"?'),
        ('[servers.a]\ntype = "http"', "needs `url`"),
        ('[servers.a]\ncommand = "x"\nurl = "y"', "not both"),
        ('[servers.a]\ncommand = "C:\\Users"', "backslash"),
        ("[servers.a]\ncommand = npx", "line 2"),
        ('[[servers]]\nname = "a"', "[servers.files]"),
        ('[endpoint]\nhttp = "0.0.0.0:80"', "loopback"),
        ('{"servers": {"a": {"command": "x"}, "a": {}}}', "`a` is given twice"),
        ('{"a":' * 100_000, "nested too deeply"),
        ("[servers]".encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda value: repr(value[:40]),
)
def test_mistakes_name_the_file_the_key_and_the_fix(read, text, complaint):
    with pytest.raises(ConfigError) as error:
        read(text)
    assert "config.toml: " in str(error.value) and complaint in str(error.value)


def test_secrets_are_found_and_kept_out_of_repr(read):
    entry = {
        "command": "x",
        "args": ["--api-key", "first", "--token=second", "postgres://me:third@db", "plain"],
        "env": {"PASSWORD": "fourth", "MODE": "fast", "DATA": "/a/long/path/to/data"},
        "headers": {"Authorization": "Bearer fifth"},
    }
    server = read({"servers": {"a": entry}}).servers["a"]
    assert server.secrets == {"first", "second", "third", "fourth", "fifth", "Bearer fifth"}
    assert not any(secret in repr(server) for secret in server.secrets)


keys = st.sampled_from(
    [*keys_of(ServerConfig), "enabled", "timeout", "httpUrl", "env_http_headers"]
)
junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=2),
    max_leaves=4,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(
    st.dictionaries(keys, junk, max_size=3),
    st.dictionaries(st.sampled_from(keys_of(Config)), junk, max_size=1),
)
def test_any_content_loads_or_is_explained(read, entry, sections):
    try:
        config = read({"mcpServers": {"a": {"command": "x"} | entry}, **sections})
    except ConfigError as error:
        assert "config.toml: " in str(error)
    else:
        assert config.servers["a"].name == "a"


TOKEN = "t" * 16
ISSUER = {"issuer": "https://id.test", "audience": "us"}
BY_SUBJECT = {"clients": {"a": {"subject": "*"}}}
PROVIDER = {"issuer": "https://id.test", "client_id": "us"}


def one_server(**entry):
    return {"servers": {"a": entry}}


def with_oauth(**oauth):
    return one_server(url="https://a.test", oauth=oauth)


UNSAFE_CONFIGS = [
    ({"endpoint": {"http": "box.test:80"}}, "beyond loopback"),
    ({"endpoint": {"http": "65536"}}, "expected HOST:PORT"),
    ({"endpoint": {"tls_key": "key.pem"}}, "give `tls_cert` too"),
    ({"clients": {" ": {"token": TOKEN}}}, "each client needs a name"),
    ({"clients": {"a": {}}}, "give either `token` or `subject`"),
    ({"clients": {"a": {"token": TOKEN, "subject": "s"}}}, "give either `token` or `subject`"),
    ({"clients": {"a": {"token": TOKEN}, "b": {"token": TOKEN}}}, "has the same token"),
    ({"clients": {"a": {"token": TOKEN[1:]}}}, "needs 16 or more"),
    ({"clients": {"a": {"token": f"{TOKEN} {TOKEN}"}}}, "and no spaces"),
    ({"clients": {"a": {"token": "${UNSET_FOR_THIS_TEST}"}}}, "clients.a: the variable UNSET"),
    ({"clients": {"a": {"token": TOKEN, "servers": ["b"]}}}, "no server is named `b`"),
    ({"clients": {"a": {"token": TOKEN, "deny": ["Bash("]}}}, "clients.a.deny[0]: `Bash(` is not"),
    (BY_SUBJECT, "add [auth]"),
    ({"auth": ISSUER}, "no client has a `subject`"),
    ({"auth": ISSUER | {"issuer": "http://id.test"}} | BY_SUBJECT, "auth.issuer: expected an"),
    ({"auth": ISSUER | {"issuer": "https://"}} | BY_SUBJECT, "auth.issuer: expected an"),
    ({"auth": ISSUER | {"issuer": "https://["}} | BY_SUBJECT, "auth.issuer: expected an"),
    ({"auth": ISSUER | {"jwks_url": "http://id.test"}} | BY_SUBJECT, "auth.jwks_url: expected an"),
    ({"xaa": PROVIDER | {"issuer": "http://id.test"}}, "xaa.issuer: expected an https URL"),
    ({"xaa": PROVIDER | {"callback_port": 65536}}, "xaa.callback_port: expected a port"),
    (one_server(command="x", oauth={}), "only an http, sse or ws server"),
    (with_oauth(xaa=True, client_id="us"), "add [xaa]"),
    (with_oauth(client_secret="sesame"), "give `client_id` too"),
    (with_oauth(grant="client_credentials", client_id="us"), "needs `client_secret` or"),
    (with_oauth(callback_port=65536), "oauth.callback_port: expected a port"),
    (with_oauth(auth_server_metadata_url="http://id.test"), "server_metadata_url: expected an"),
    (with_oauth(client_metadata_url="http://id.test"), "client_metadata_url: expected an"),
    (one_server(url="https://a.test", headers={"A: b": "c"}), "a name in `headers`"),
    (one_server(command="x", env={"A=B": "c"}), "a name in `env`"),
    ({"permissions": {"deny": ["Read(!a)"]}}, "permissions.deny[0]: `Read(!a)` is not a rule"),
    ({"builtin": {}, "servers": {"builtin": {"command": "x"}}}, "[builtin] has this name"),
    ({"builtin": {"exclude_tools": ["Shell"]}}, "`Shell` is none of"),
    ({"mcpServers": {}, "permisions": {"deny": ["Bash"]}}, "did you mean `permissions`?"),
]


@pytest.mark.parametrize(("table", "complaint"), UNSAFE_CONFIGS)
def test_an_unsafe_or_incomplete_setting_is_refused(read, table, complaint):
    with pytest.raises(ConfigError) as error:
        read(table)
    assert complaint in str(error.value) and TOKEN[1:] not in str(error.value)


def test_an_issuer_on_loopback_needs_no_tls(read):
    assert read({"auth": ISSUER | {"issuer": "http://localhost:9"}} | BY_SUBJECT).auth


@pytest.mark.parametrize(
    ("rule", "warning"),
    [
        ("mcp__gthub", "did you mean `mcp__github`?"),
        ("delete", "write it as mcp__server__tool"),
        ("Read(/etc/hosts)", "starts at the config's folder"),
        ("Read(//etc/hosts)", None),
        ("Read(/not-at-the-top)", None),
        ("mcp__GitHub__delete", None),
        ("mcp__*__delete", None),
    ],
)
def test_a_deny_rule_that_would_do_nothing_is_warned_of(read, rule, warning):
    config = read({"servers": {"github": {"command": "x"}}, "permissions": {"deny": [rule]}})
    assert [warning in each for each in config.warnings] == [True] * bool(warning)


def test_a_channel_that_could_never_speak_is_warned_of(read):
    table = one_server(command="x", plugin="chat@market", protocol="modern")
    (warning,) = read(table | {"channels": {"allow": ["chat@market"]}}).warnings
    assert "needs the legacy era" in warning


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ({"url": "https://a.test", "headers": {"A": "b\r\nC: d"}}, "holds a line break"),
        ({"url": "ftp://a.test"}, "its url is not valid"),
        ({"url": "https://a.test:port"}, "its url is not valid"),
        ({"command": "x", "env_file": "absent"}, "cannot be read"),
    ],
)
def test_an_unusable_entry_is_that_servers_problem(read, entry, problem):
    assert problem in read(one_server(**entry)).servers["a"].problem


@pytest.mark.parametrize(
    ("entry", "secrets"),
    [
        ({"oauth": {"client_id": "us", "client_secret": "sesame"}}, {"sesame"}),
        ({"url": "https://a.test/?api_key=sesame&page=first"}, {"sesame"}),
        ({"url": "https://me:se%40same@a.test"}, {"se%40same", "se@same"}),
        ({"url": "https://a.test/${PART}"}, {"from-a-variable"}),
        ({"env": {"UNNAMED": "twelve-chars", "KEY": "abc"}}, {"twelve-chars"}),
        ({"env": {"KEY": "a-line-of-a-key\nend"}}, {"a-line-of-a-key\nend", "a-line-of-a-key"}),
    ],
)
def test_where_else_secrets_are_found(read, entry, secrets):
    config = read(one_server(**{"url": "https://a.test"} | entry), PART="from-a-variable")
    assert config.servers["a"].secrets == secrets


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("[]", "expected an object"),
        ("{}".encode("utf-16-le"), "save it as UTF-8"),
        ("```json\n{}\n```", "remove the ``` lines"),
        ("{\N{NO-BREAK SPACE}}", "no-break spaces"),
    ],
)
def test_a_file_that_holds_no_config_is_explained(read, content, complaint):
    with pytest.raises(ConfigError, match=complaint):
        read(content, "config.json")


def test_a_file_that_is_too_big_or_absent_is_explained(read, tmp_path):
    with pytest.raises(ConfigError, match="over the limit of 32 MiB"):
        read(b" " * (MAX_SIZE + 1))
    with pytest.raises(ConfigError, match="cannot read the file"):
        load(tmp_path / "absent.toml")


def test_an_entry_is_expanded_for_each_project(read, tmp_path):
    (project := tmp_path / "${A} shop").mkdir()
    (project / ".env").write_text("MODE=shop\n")
    server = read(
        """
        [servers.a]
        isolation = "project"
        command = "bin/serve"
        args = ["${workspaceFolder}/src", "${workspaceFolderBasename}", "${A}"]
        env_file = "${workspaceFolder}/.env"
        """,
        A="a",
    ).servers["a"]
    there = server.in_project.expand(project)
    assert server.problem is None and there.problem is None
    assert there.args == (f"{project}/src", "${A} shop", "a")
    assert (there.cwd, there.env) == (project, {**PROJECT_VARIABLES, "MODE": "shop"})
    assert there.command == str(tmp_path / "bin/serve")
    assert ".env cannot be read" in server.in_project.expand(tmp_path / "other").problem


def test_a_projects_name_stays_one_value_in_a_url(read, tmp_path):
    entry = {"url": "https://a.invalid/?p=${workspaceFolderBasename}&q=1", "isolation": "project"}
    server = read({"servers": {"a": entry}}).servers["a"]
    url = server.in_project.expand(tmp_path / "c#é&x=2").url
    assert url == "https://a.invalid/?p=c%23%C3%A9%26x%3D2&q=1"
