"""A real S3 server of the test's own, on a free loopback port."""

import json
import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from support.redis_server import free_port
from support.waiting import wait_until

KEY_ID = "AKIATESTONLY7KEYID42"
SECRET = "test-only-Secret-0123456789"
NO_SERVER = "install minio, or micromamba for scripts/test to fetch it, to test a store in S3"

_INSTALLED = Path(__file__).resolve().parents[2] / ".venv-minio" / "bin"


def find_minio():
    return shutil.which("minio") or shutil.which("minio", path=_INSTALLED)


def variables_for(endpoint):
    """With explicit keys, so that no client looks for those of the machine."""
    return {
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_METADATA_ENDPOINT": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }


class S3Server:
    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="minio-"))
        address = f"127.0.0.1:{free_port()}"
        self.variables = variables_for(f"http://{address}")
        own = {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET}
        own |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(self._folder)}
        self._process = subprocess.Popen(
            [find_minio(), "server", "--quiet", "--address", address, self._folder / "data"],
            env={"PATH": os.environ["PATH"], **own},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self.client = boto3.client(
            "s3",
            endpoint_url=f"http://{address}",
            aws_access_key_id=KEY_ID,
            aws_secret_access_key=SECRET,
            region_name="us-east-1",
            config=Config(proxies={}, retries={"total_max_attempts": 1}),
        )
        try:
            wait_until(self._makes_bucket)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)

    def new_url(self):
        return f"s3://timings/{uuid.uuid4().hex[:8]}"

    def objects(self, url):
        """By their names below the URL."""
        prefix = url.removeprefix("s3://timings/") + "/"
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket="timings", Prefix=prefix
        )
        entries = (entry for page in pages for entry in page.get("Contents", ()))
        return {entry["Key"].removeprefix(prefix): entry for entry in entries}

    def read(self, entry):
        return self.client.get_object(Bucket="timings", Key=entry["Key"])["Body"].read()

    def _makes_bucket(self):
        """Anybody may read it, so a client that does not sign stands for a pull request."""
        assert self._process.poll() is None, "minio has ended"
        reading = {
            "Effect": "Allow",
            "Principal": "*",
            "Action": ["s3:GetObject", "s3:ListBucket"],
            "Resource": ["arn:aws:s3:::timings", "arn:aws:s3:::timings/*"],
        }
        policy = json.dumps({"Version": "2012-10-17", "Statement": [reading]})
        try:
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket="timings")
            self.client.put_bucket_policy(Bucket="timings", Policy=policy)
        except (BotoCoreError, ClientError):
            return False
        return True
