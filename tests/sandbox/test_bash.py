"""`[builtin] sandbox`, through the command."""

import json
import shutil

import pytest
import trio

from tests.support.gateway import said, until
from tests.support.pages import serving_page


@pytest.fixture
def serve(machine, gateway):
    async def serve(sandbox, **sections):
        builtin = {"root": str(machine.project), "sandbox": sandbox}
        sections |= {"builtin": builtin, "permissions": {"allow": ["Bash"]}}
        return await gateway.serve({}, **sections)

    return serve


async def bash(client, command, **more):
    return said(await client.call("Bash", command=command, **more))


async def commit_all(folder):
    who = "-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"
    for words in ["init"], ["add", "."], [*who, "commit", "-m", "x"]:
        await trio.run_process(["git", *words], cwd=folder, capture_stdout=True)


async def test_a_command_sees_only_what_is_listed(machine, serve, gateway):
    client = await serve({"write": [str(machine.project)]})
    assert await bash(client, "echo made > new; pwd") == str(machine.project)
    assert (machine.project / "new").read_text() == "made\n"
    for path in machine.key, gateway.config:
        assert "No such file" in await bash(client, f"cat {path}", dangerouslyDisableSandbox=True)


async def test_the_text_of_a_command_is_not_taken_for_a_script(machine, serve):
    client = await serve({"write": [str(machine.project)]})
    assert "No such file" in await bash(client, str(machine.key))


async def test_a_command_in_the_background_is_confined_and_can_be_stopped(machine, serve):
    client = await serve({"read": [str(machine.project)]})
    started = await bash(client, f"cat {machine.key}; touch a; sleep 600", run_in_background=True)
    output = machine.folder / started.split()[-1]
    await until(lambda: "Read-only" in output.read_text())
    assert "No such file" in said(await client.call("Read", file_path=str(output)))
    assert "stopped" in said(await client.call("TaskStop", task_id=output.stem))


async def test_a_refused_host_follows_the_output(serve):
    with serving_page("allowed") as allowed, serving_page("other") as other:
        client = await serve({"hosts": [allowed]})
        assert await bash(client, f"curl -s http://{allowed}") == "allowed"
        output = await bash(client, f"curl -sf http://{other} http://{other}")
    assert output.count(f'add "{other}" to `sandbox.hosts`') == 1


async def test_without_bubblewrap_nothing_runs(machine, serve, gateway):
    (programs := machine.folder / "bin").mkdir()
    (programs / "bash").symlink_to(shutil.which("bash"))
    gateway.env["PATH"] = str(programs)
    client = await serve({"write": [str(machine.project)]})
    assert "install the package bubblewrap" in await bash(client, "> ran")
    assert not (machine.project / "ran").exists()


async def test_a_reload_hides_a_new_file_of_the_config(machine, serve, gateway):
    variables = machine.file("home/project/variables", "NAME=value")
    client = await serve({"write": [str(machine.project)]})
    machine.file("home/project/show", "#!/bin/sh\ncat variables", 0o755)
    assert await bash(client, "./show") == "NAME=value"
    config = json.loads(gateway.config.read_text())
    gateway.write(**config, env_file=str(variables))
    await until(lambda: "eloaded" in gateway.log)
    assert "Permission denied" in await bash(client, "./show")


async def test_the_other_tools_work_where_bash_can_write(machine, serve):
    client = await serve({"write": [str(machine.project)]})
    await bash(client, "git init -q; git -c user.name=t -c user.email=t@t commit --allow-empty -mx")
    await bash(client, "mkdir src; echo needle > src/a; git add src")
    found = str(machine.project / "src/a")
    assert said(await client.call("Grep", pattern="needle", path="src")) == found
    assert said(await client.call("Glob", pattern="**/a")) == found
    assert "+needle" in json.dumps(await client.request("prompts/get", {"name": "review"}))


async def test_a_command_cannot_point_review_at_another_repository(machine, serve):
    private = machine.file("home/private/diary", "a confidence").parent
    await commit_all(private)
    client = await serve({"write": [str(machine.project)]})
    await bash(client, f"echo 'gitdir: {private}/.git' > .git")
    review = json.dumps(await client.request("prompts/get", {"name": "review"}))
    assert "not a git repository" in review and "a confidence" not in review


async def test_review_leaves_out_a_config_that_git_tracks(machine, serve, gateway):
    gateway.config = machine.project / "mcp.json"
    client = await serve({"write": ["."]})
    code = machine.file("home/project/code", "old")
    await commit_all(machine.project)
    code.write_text("new")
    review = json.dumps(await client.request("prompts/get", {"name": "review"}))
    assert "+new" in review and "mcp.json" not in review
