import os
from pathlib import Path

import pytest

from support.project import Project

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data():
    """The folder of real timing files, traces and profiles beside the checkout."""
    if not DATA.is_dir():
        pytest.skip("the real files in ../shared/data are absent")
    return DATA


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture(scope="session")
def s3_server():
    from support import s3_server  # boto3 is slow to import.

    if s3_server.find_minio() is None:
        pytest.skip(s3_server.NO_SERVER)
    with s3_server.S3Server() as server:
        yield server


@pytest.fixture
def s3(s3_server, project, monkeypatch):
    """The server, with this process and the project's commands set up to use it."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
        del project.env[name]
    for name, value in s3_server.variables.items():
        monkeypatch.setenv(name, value)
        project.env[name] = value
    return s3_server
