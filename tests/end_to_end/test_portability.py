"""Nothing on a user's path needs POSIX. These checks run on any system."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cohorts import small_study, small_table
from consortium import Consortium

CHECKOUT = Path(__file__).parents[2]
PACKAGES = ("fedgrove", "server", "client", "shared", "simulation")

# From the "Availability" notes in Python's manual, and the gaps of asyncio's Proactor loop.
POSIX_ONLY = re.compile(
    r"(fcntl|grp|pwd|pty|resource|syslog|termios|tty|uvloop)(\..*)?"
    r"|os\.(fork\w*|f?chown|fchmod|fdatasync|get[epr]?[ug]id|getloadavg|killpg|lockf|mkfifo|nice"
    r"|pread|pwrite|sched_\w+|setsid|statvfs|sync|sysconf|uname|wait[34]?|O_(DIRECTORY|NOFOLLOW))"
    r"|signal\.(alarm|pause|setitimer|SIG(ALRM|CHLD|HUP|KILL|PIPE|QUIT|USR\d))"
    r"|socket\.(AF_UNIX|SO_REUSEPORT|MSG_DONTWAIT)"
    r"|.*\.(add_reader|add_writer|add_signal_handler|\w*unix_(server|connection))"
)
POSIX_TEXT = re.compile(r"^/(tmp|dev|proc|etc|usr|var)(/|$)|%-[dmHI]|^fork$")


def hazards(source):
    """What fails on Windows, unless it is in a module that asks which system it is on."""
    tree = ast.parse(source)
    guarded = re.search(r"sys\.platform|os\.name", source)
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and not guarded:
            names = [ast.unparse(node)]
        elif isinstance(node, ast.Constant) and not guarded and POSIX_TEXT.search(str(node.value)):
            yield node.value
        elif isinstance(node, ast.Call) and _uses_the_locales_encoding(node):
            yield ast.unparse(node)
        yield from filter(POSIX_ONLY.fullmatch, names)


def _uses_the_locales_encoding(call):
    function = ast.unparse(call.func).rpartition(".")[2]
    # The second is ZipFile.open's, which has no text mode.
    if any(keyword.arg in ("encoding", "force_zip64") for keyword in call.keywords):
        return False
    texts = [own.value for own in call.args if isinstance(own, ast.Constant)]
    text_mode = any(re.fullmatch(r"[rwax]t?\+?", str(text)) for text in texts)
    bare = (isinstance(call.func, ast.Name) and not texts) or not call.args
    if function == "open":
        return text_mode or bare
    return (function, len(call.args)) in (("read_text", 0), ("write_text", 1))


@pytest.mark.parametrize(
    "line",
    [
        "import fcntl",
        "from os import fork",
        "loop.add_reader(port, ready)",
        "signal.signal(signal.SIGHUP, reload)",
        "Path('/tmp/x')",
        "f'{day:%-d}'",
        "path.read_text()",
        "path.open('w')",
        "open(path)",
    ],
)
def test_the_search_finds_each_kind_of_hazard(line):
    assert list(hazards(line))


def test_the_source_has_none():
    files = [path for package in PACKAGES for path in (CHECKOUT / package).rglob("*.py")]
    found = {path: list(hazards(path.read_text(encoding="utf-8"))) for path in files}
    assert len(found) > 100
    assert {path: own for path, own in found.items() if own} == {}


def test_any_text_can_be_shown_where_the_systems_encoding_is_cp1252(tmp_path):
    consortium = Consortium(tmp_path, dict(list(small_table((40, 40)).groupby("site"))))
    run = consortium.propose(small_study().model_copy(update={"name": "Łódź ε"}), approving=())
    command = [sys.executable, "-m", "fedgrove", "site", "show", tmp_path / "a", run.plan_file]
    shown = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "Łódź ε" in shown.decode()
