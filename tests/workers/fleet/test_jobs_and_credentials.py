"""What a job may do, and what becomes of credentials."""

import json
import pickle
import shutil
import subprocess
import zlib

import pytest

from shardctl.durations.errors import ShardctlError
from shardctl.workers.fleet.link import RedisLink
from support.redis_fleet import GATE
from support.redis_server import RedisServer, free_port

SECRET = "s3cr3t-pa55"
JOIN = ("run", "--join", "--run-id=r")


class MakesFolder:
    def __reduce__(self):
        import os

        return os.mkdir, ("made",)


def test_a_job_runs_nothing_but_a_batch(project, fleet):
    project.write("test_a.py", GATE + "".join(f"def test_{n}(): gate()\n" for n in range(8)))
    project.seed({f"test_a.py::test_{n}": 10 - n for n in range(8)})
    project.write("hook.py", "open('made', 'w')\ndef call(*_): pass")
    fleet.worker(env={"PYTHONPATH": f"{project.aside}:{project.root}"})
    submitter = fleet.submit()
    fleet.wait_for_start("test_0")
    client = fleet.server.client
    (queue,) = client.keys("shardctl:rq:queue:*")
    jobs = [b"shardctl:rq:job:" + job for job in client.lrange(queue, -3, -1)]
    client.hset(jobs[0], "data", json.dumps(["os.mkdir", None, ["made"], {}]))
    client.hset(jobs[1], "data", zlib.compress(pickle.dumps(MakesFolder())))
    client.hset(jobs[2], "success_callback_name", "hook.call")
    client.hset(jobs[2], "meta", pickle.dumps(MakesFolder()))
    client.hset("shardctl:rq:job:foreign", "data", json.dumps(["os.mkdir", None, ["made"], {}]))
    client.lpush(queue, "foreign", "no job id")
    fleet.open_gate()
    verdict = fleet.verdict(submitter, 3)
    assert verdict["not_run"] == ["test_a.py::test_5", "test_a.py::test_6"]
    assert verdict["counts"] == {"passed": 6}
    assert not (project.root / "made").exists()


def test_an_acl_user_with_only_our_keys_suffices_and_its_password_shows_nowhere(project):
    project.write("test_a.py", "import os\ndef test_env():\n    print(os.environ)\n    assert 0")
    project.write("conftest.py", "import os\nassert 'SHARDCTL_REDIS' not in os.environ")
    with RedisServer(password="other") as server:
        rules = "on", f">{SECRET}", "~shardctl:*", "+@all", "-@dangerous"
        server.client.execute_command("ACL", "SETUSER", "ci", *rules)
        url = f"redis://ci:{SECRET}@127.0.0.1:{server.port}/2"
        env = {"SHARDCTL_REDIS": url, "CI_SECRET": url}
        options = "--junit=report.xml", "--", "-o", f"junit_suite_name={url}"
        output = project.shardctl(*JOIN, *options, env=env, code=1).text
        assert "WITNESS" in output
        output += project.shardctl("status", env=env).text
        wrong = project.shardctl("status", f"--redis={url.replace('ci', 'x')}", code=2)
    assert "refused the user name or password" in wrong.err
    files = [path.read_bytes() for path in project.root.rglob("*") if path.is_file()]
    assert SECRET.encode() not in b"".join([*files, output.encode(), wrong.text.encode()])


def test_a_server_that_knows_no_auth_command_does_not_get_the_password_printed():
    renamed = "--rename-command", "AUTH", "", "--rename-command", "HELLO", ""
    with RedisServer(*renamed) as server, pytest.raises(ShardctlError, match="AUTH") as caught:
        RedisLink(f"redis://:{SECRET}@127.0.0.1:{server.port}")
    assert SECRET not in str(caught.value)


def test_a_short_password_is_hidden_in_urls_but_not_as_a_word():
    with RedisServer(password="test") as server:
        link = RedisLink(f"redis://:test@127.0.0.1:{server.port}")
    assert link.hide("test of redis://:test@host") == "test of redis://:***@host"


def test_a_unix_socket_works(project):
    project.write("test_a.py", "def test_a(): pass")
    with RedisServer(password=SECRET) as server:
        project.shardctl(*JOIN, f"--redis=unix://{server.folder}/socket?password={SECRET}")
    assert project.ran() == ["test_a.py::test_a"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_tls_works_and_checks_the_certificate(project, tmp_path):
    project.write("test_a.py", "def test_a(): pass")
    key, certificate, port = tmp_path / "key", tmp_path / "certificate", free_port()
    request = "req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    options = ["--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key]
    with RedisServer(*options, "--tls-auth-clients", "no"):
        url = f"--redis=rediss://127.0.0.1:{port}"
        assert "certificate verify failed" in project.shardctl("status", url, code=2).err
        project.shardctl(*JOIN, f"{url}?ssl_ca_certs={certificate}")
    assert project.ran() == ["test_a.py::test_a"]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("redis://:{secret}@127.0.0.1:{port}", "cannot reach Redis at redis://127.0.0.1:"),
        ("redis://:{secret}/x@127.0.0.1:{port}", "not a Redis URL"),
        ("redis://:{secret}#x@127.0.0.1:{port}", "not a Redis URL"),
        ("redis://:{secret}?x@127.0.0.1:{port}", "not a Redis URL"),
        ("redis://127.0.0.1:{port}?passwd={secret}", "unknown option"),
        ("redis://127.0.0.1:{port}?decode_responses=1", "unknown option"),
        ("{secret}@127.0.0.1:{port}", "not a Redis URL"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(url, message):
    with RedisServer() as server:
        port = server.port
    with pytest.raises(ShardctlError, match=message) as caught:
        RedisLink(url.format(secret=SECRET, port=port))
    assert SECRET not in str(caught.value)
