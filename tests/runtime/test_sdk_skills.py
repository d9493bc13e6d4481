"""Skills, between the official SDK's servers and its client, which verifies every file."""

import sys

import pytest
from mcp import Client, MCPError
from mcp.extensions.skills.client import SkillsClientExtension

from tests.support.gateway import free_port, listening, until
from tests.support.remotes import SKILLS_SERVER


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_two_servers_with_a_skill_of_one_name(gateway, mode):
    await gateway.launch([sys.executable, SKILLS_SERVER, "far", port := free_port()])
    await until(lambda: listening(port))
    near = {"command": sys.executable, "args": [SKILLS_SERVER, "near"]}
    await gateway.start({"near": near, "far": {"url": f"http://127.0.0.1:{port}/mcp"}})
    async with Client(gateway.url, mode=mode, extensions=[SkillsClientExtension()]) as client:
        skills = client.extension(SkillsClientExtension)
        listed = {each.uri: each for each in (await skills.list_skills()).skills}
        roots = {"near": "skill://refunds", "far": "skill://via.far/refunds"}
        own = "skill://only-near", "skill://only-far"
        assert set(listed) == {f"{root}/SKILL.md" for root in (*own, *roots.values())}
        for name, root in roots.items():
            skill = (await skills.get_skill(f"{root}/SKILL.md")).skill
            assert skill == listed[skill.uri]
            assert (await skills.read_file(skill)).text.strip().endswith(name)
            assert (await skills.read_file(skill, "docs/a guide.md")).text.endswith(f"{name}.")
            assert (await skills.read_file(skill, "logo.bin")).content == b"\0\xff"
            children = (await skills.read_directory(root)).resources
            names = {each.uri.removeprefix(f"{root}/") for each in children}
            assert names == {"SKILL.md", "docs", "logo.bin"}
        with pytest.raises(MCPError, match="Unknown skill"):
            await skills.get_skill("skill://none/SKILL.md")
