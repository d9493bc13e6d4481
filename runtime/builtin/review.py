"""The built-in prompt `review`, which asks for a review of a git diff."""

import os
import re
from typing import Final

from actors.permissions import CallerPermissions, path_checker
from runtime.errors import ToolError
from transports.in_process import Invocation
from transports.jsonrpc import INVALID_PARAMS, Fields, RpcError, members, pack, read

from .environment import ToolEnvironment, in_thread
from .git import DIFF, Git
from .read_tool import MAX_TEXT

DEFINITION: Final = {
    "name": "review",
    "description": "Review the uncommitted changes in the root, or those of a branch.",
    "arguments": [
        {"name": "branch", "description": "The branch to review."},
        {"name": "base", "description": "What it branched from. The default is the main branch."},
    ],
}
_REQUEST: Final = (
    "Review this change. Look first for mistakes that would make it misbehave, then for missing "
    "tests and needless complexity. Give each finding with its file and line, the worst first."
)
_REVISION = re.compile(r"[\w@][\w./@~^{}+-]*")


async def gather(environment: ToolEnvironment, invocation: Invocation) -> Fields:
    arguments, caller = members(invocation.params, "arguments"), invocation.context
    assert isinstance(caller, CallerPermissions)
    try:
        git = await Git.without_programs(environment)
        in_work_tree = await git.run("rev-parse", "--is-inside-work-tree") == b"true\n"
        revisions = await _revision_range(
            git, read(arguments, "branch", str), read(arguments, "base", str)
        )
        if revisions == "HEAD" and not in_work_tree:  # The rules would judge the wrong files.
            raise ToolError("The root is not in the repository's work tree.")
        changed = await git.names(*DIFF, "--name-only", "-z", revisions, "--")
        new = (
            await git.names("ls-files", "-z", "--others", "--exclude-standard")
            if revisions == "HEAD"
            else []
        )

        def denied() -> set[str]:
            check_path = path_checker(caller.policy, "Read")
            # In a sandbox, git would fail on a file that is hidden from it.
            unseen = environment.sandbox.find_hidden() if environment.sandbox else ()
            root, unseen_names = os.path.realpath(environment.root), map(os.path.realpath, unseen)
            return {os.path.relpath(each, root) for each in unseen_names} | {
                name
                for name in changed + new
                if not caller.covers(check_path(f"./{name}").rule_match)
            }

        hidden = await in_thread(denied)
        excluded = [f":(exclude,literal){name}" for name in changed if name in hidden]
        diff = (await git.run(*DIFF, revisions, "--", ".", *excluded)).decode(errors="replace")
        diff += "".join(
            f"New and untracked; read it: {name!a}\n" for name in new if name not in hidden
        )
    except ToolError as error:
        raise RpcError(INVALID_PARAMS, str(error)) from None
    if len(diff) > MAX_TEXT:
        diff = f"{diff[:MAX_TEXT]}\n[The diff goes on.]"
    text = (
        f"{_REQUEST}\n\n{diff}"
        if diff
        else f"There is nothing to review: `git diff {revisions}` is empty."
    )
    return pack({"messages": [{"role": "user", "content": {"type": "text", "text": text}}]})


async def _revision_range(git: Git, branch: str | None, base: str | None) -> str:
    if not all(_REVISION.fullmatch(each) for each in (branch, base) if each):
        raise ToolError("`branch` and `base` must each name a branch or a commit.")
    if not (branch or base):
        return "HEAD"
    if not base:
        usual = "refs/heads/main", "refs/heads/master", "refs/remotes/origin/HEAD"
        known = (await git.run("for-each-ref", "--format=%(refname)", *usual)).split()
        base = os.fsdecode(known[0]) if known else "HEAD"
    return f"{base}...{branch or 'HEAD'}"
