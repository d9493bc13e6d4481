import json

from runtime.config import load


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


async def test_import_merges_reports_and_touches_nothing_else(gateway):
    here, home = gateway.folder, gateway.folder / "home"
    gateway.env["HOME"] = str(home)
    for name in "CODEX_HOME", "CLAUDE_CONFIG_DIR":
        gateway.env.pop(name, None)
    files = {"command": "touch", "args": ["ran", "${workspaceFolder}"], "env": {"V": 1.10}}
    elsewhere = {"/elsewhere": {"mcpServers": {"x": files}}}
    sources = [
        save(
            here / ".vscode/mcp.json", '// note\n{"servers": {"files": ' + json.dumps(files) + "},}"
        ),
        save(
            home / ".claude.json",
            {"mcpServers": {"docs": {"url": "https://a.example/${T}"}}, "projects": elsewhere},
        ),
        save(
            here / "config/Claude/claude_desktop_config.json",
            {"mcpServers": {"mine": {"command": "b"}}},
        ),
        save(
            home / ".cursor/mcp.json",
            {
                "mcpServers": {
                    "same": {"url": "https://a.example/${env:T}"},
                    "bad": {"args": 1},
                    "me": {"command": "runtime", "args": ["run", "own/my.toml"]},
                }
            },
        ),
        save(
            home / ".codex/config.toml",
            'model = "m"\n[mcp_servers."a.b"]\ncommand = "c"\ntool_timeout_sec = 1.5\n',
        ),
        save(
            home / ".gemini/settings.json",
            {"mcpServers": {"g": {"httpUrl": "https://g.example/$T", "trust": True}}},
        ),
    ]
    before = [each.read_bytes() for each in sources]
    original = b'\xef\xbb\xbf# Mine.\r\n[servers.mine]\r\ncommand = "a"  # Keep.\r\n'
    target = here / "own/my.toml"
    save(target, "").write_bytes(original)
    code, out, _ = await gateway.command("import", target)
    assert code == 0 and target.read_bytes().startswith(original)
    for news in (
        "same: a duplicate of docs",
        "bad: not imported",
        "me: not imported",
        "/elsewhere",
        "`trust`",
        "Added 5",
    ):
        assert news in out
    servers = load(target, {"T": "t"}).servers
    assert list(servers) == ["mine", "files", "docs", "mine-claude-desktop", "a.b", "g"]
    assert (servers["files"].args, servers["files"].cwd) == (("ran", str(here)), here)
    assert (servers["a.b"].call_timeout, servers["g"].url) == (1.5, "https://g.example/t")
    assert "Added 0" in (await gateway.command("import", target))[1]
    assert [each.read_bytes() for each in sources] == before and not (here / "ran").exists()
