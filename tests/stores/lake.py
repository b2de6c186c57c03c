"""What a store holds, seen through its clients alone. Nothing here comes from sparkfit."""

import tempfile
from pathlib import Path

import boto3
from pyarrow import fs

from stores import servers


class Lake:
    """A folder in the bucket `lake` of the server that these variables name."""

    def __init__(self, variables, folder):
        self.folder, self._endpoint = folder, variables.get("AWS_ENDPOINT_URL")
        if self._endpoint:
            self._client, self.root = fs.S3FileSystem(endpoint_override=self._endpoint), "s3://lake"
        elif emulator := variables.get("STORAGE_EMULATOR_HOST"):
            host = emulator.removeprefix("http://")
            self._client = fs.GcsFileSystem(anonymous=True, scheme="http", endpoint_override=host)
            self.root = "gs://lake"
        else:
            address = variables["AZURE_STORAGE_CONNECTION_STRING"].split("/")[-2]
            self._client = servers.azure_client(address)
            self.root = "abfss://lake@dummy.dfs.core.windows.net"

    def __truediv__(self, name):
        return f"{self.root}/{self.folder}/{name}"

    @property
    def boto(self):
        return boto3.Session().client("s3", servers.REGION, endpoint_url=self._endpoint)

    def put(self, name, data):
        with self._client.open_output_stream(f"lake/{self.folder}/{name}", None) as stream:
            stream.write(data)

    def get(self, name):
        with self._client.open_input_file(f"lake/{self.folder}/{name}") as file:
            return file.read()

    def upload(self, source, name):
        for path in filter(Path.is_file, Path(source).rglob("*")):
            self.put(f"{name}/{path.relative_to(source)}", path.read_bytes())
        return self / name

    def download(self, name):
        target = Path(tempfile.mkdtemp(dir="."))
        for each in self.names(name):
            (target / each).parent.mkdir(parents=True, exist_ok=True)
            (target / each).write_bytes(self.get(f"{name}/{each}"))
        return target

    def names(self, name=""):
        """Of all objects below that name. In S3 that includes the markers of folders."""
        prefix = f"{self.folder}/{name}".rstrip("/")
        if self._endpoint:
            pages = self.boto.get_paginator("list_objects_v2").paginate(
                Bucket="lake", Prefix=prefix
            )
            keys = [each["Key"] for page in pages for each in page.get("Contents", ())]
        else:
            found = self._client.get_file_info(fs.FileSelector(f"lake/{prefix}", True, True))
            keys = [each.path.removeprefix("lake/") for each in found if each.is_file]
        return {key.removeprefix(f"{prefix}/") for key in keys if key.startswith(f"{prefix}/")}

    def tops(self):
        """What is directly in the folder, and the keys of S3's unfinished uploads below it."""
        uploads = self.boto.list_multipart_uploads(Bucket="lake") if self._endpoint else {}
        keys = [each["Key"] for each in uploads.get("Uploads", ())]
        unfinished = {key for key in keys if key.startswith(f"{self.folder}/")}
        return {name.partition("/")[0] for name in self.names()} | unfinished
