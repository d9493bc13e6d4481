"""The clients that talk to a model: how each is set up, given a server, and run unattended."""

import tomlkit

from tests.clients.models import ChatCompletionsApi, GeminiApi, ResponsesApi
from tests.interop import stock

PROMPT = "Call the tools."


def repeated(flag, pairs, separator="="):
    return [word for pair in pairs.items() for word in (flag, separator.join(pair))]


class Codex:
    api = ResponsesApi

    def __init__(self, home):
        self.home = home
        self.program = stock.pinned("@openai/codex", "0.177.3") / ".bin/codex"
        settings = {
            "check_for_update_on_startup": False,
            "analytics": {"enabled": False},
            "feedback": {"enabled": False},
            "otel": {"metrics_exporter": "none"},
            "mcp_oauth_credentials_store": "file",
            "features": {"apps": False, "plugins": False, "daemon_updates": False},
        }
        self.file = home.write(".codex/config.toml", tomlkit.dumps(settings))

    async def add_stdio(self, name, argv, env):
        await self.home.run(self.program, "mcp", "add", name, *repeated("--env", env), "--", *argv)

    async def add_http(self, name, url, token):
        self.home.env["MCP_TOKEN"] = token  # The command takes no header but this.
        flags = "--url", url, "--bearer-token-env-var", "MCP_TOKEN"
        await self.home.run(self.program, "mcp", "add", name, *flags)

    async def run(self, origin):
        settings = tomlkit.parse(self.file.read_text()).unwrap()
        for server in settings["mcp_servers"].values():
            # Codex waits only a second for a server that is not required.
            server |= {"default_tools_approval_mode": "approve", "required": True}
        provider = {"name": "stand-in", "base_url": f"{origin}/v1", "wire_api": "responses"}
        settings |= {"model_provider": "stand-in", "model_providers": {"stand-in": provider}}
        self.file.write_text(tomlkit.dumps(settings))
        flags = "--strict-config", "--skip-git-repo-check", "--model", "stand-in"
        return await self.home.run(self.program, "exec", *flags, PROMPT)


class Gemini:
    api = GeminiApi

    def __init__(self, home):
        self.home = home
        self.program = stock.pinned("@google/gemini-cli", "0.72.0") / ".bin/gemini"
        settings = {
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
        }
        self.file = home.write(".gemini/settings.json", settings)
        home.env |= {"GEMINI_API_KEY": "stand-in", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
        home.env["GEMINI_FORCE_FILE_STORAGE"] = "true"

    async def add_stdio(self, name, argv, env):
        await self._add(*repeated("--env", env), name, argv[0], "--", *argv[1:])

    async def add_http(self, name, url, token):
        await self._add("--transport", "http", "-H", f"Authorization: Bearer {token}", name, url)

    async def _add(self, *words):
        await self.home.run(self.program, "mcp", "add", "--scope", "user", "--trust", *words)

    async def run(self, origin):
        self.home.env["GOOGLE_GEMINI_BASE_URL"] = origin
        return await self.home.run(self.program, "--model", "gemini-2.5-pro", "--prompt", PROMPT)


class Opencode:
    api = ChatCompletionsApi

    def __init__(self, home):
        self.home = home
        # Its install script, which is not run, would only link to this.
        self.program = min(stock.pinned("opencode-ai", "1.19.5").glob("opencode-*/bin/opencode"))
        settings = {"autoupdate": False, "share": "disabled"}
        self.file = home.write(".config/opencode/opencode.json", settings)
        for each in "AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD":
            home.env[f"OPENCODE_DISABLE_{each}"] = "true"
        home.env["npm_config_offline"] = "true"  # It installs its plugin package at each start.

    async def add_stdio(self, name, argv, env):
        await self.home.run(self.program, "mcp", "add", name, *repeated("--env", env), "--", *argv)

    async def add_http(self, name, url, token):
        flags = "--url", url, "--header", f"Authorization=Bearer {token}"
        await self.home.run(self.program, "mcp", "add", name, *flags)

    async def run(self, origin):
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{origin}/v1"},
            "models": {"model": {"modalities": {"input": ["text", "image"], "output": ["text"]}}},
        }
        self.home.write("project/opencode.json", {"provider": {"stand-in": provider}})
        return await self.home.run(self.program, "run", "--model", "stand-in/model", PROMPT)
