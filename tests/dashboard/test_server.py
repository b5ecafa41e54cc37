import http.client
from urllib.parse import urlsplit

import psutil


def get(server, path, host=None):
    connection = http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=60)
    connection.request("GET", path, headers={"Host": host} if host else {})
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def test_only_the_report_is_served_and_only_to_this_machine(server, project):
    sockets = psutil.Process(server.pid).net_connections()
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    assert get(server, "/")[0] == get(server, "/", "localhost:8000")[0] == 200
    assert get(server, "/", "localhost.example.com")[0] == 403
    assert get(server, "/pytest.ini")[0] == 404
    taken = project.shardctl("dashboard", "--serve", "--port", urlsplit(server.url).port, code=2)
    assert "cannot listen on port" in taken.err


def test_a_damaged_store_is_reported_until_it_is_mended(server, project):
    project.write(".shardctl/durations.json", '{"a.py::t": ')
    status, text = get(server, "/changes")
    assert (status, "cut off" in text) == (503, True)
    project.seed({"a.py::mended": 1})
    assert "a.py::mended" in get(server, "/changes")[1]
