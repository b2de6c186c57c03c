"""S3, and the stores that speak its protocol.

Tasks need only pyarrow. The driver of a job that writes there needs boto3 too, as pyarrow cannot
join objects, copy one of over 5 GB, abort an upload, or delete without leaving a folder's marker.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

from sparkfit.base.errors import UsageError
from sparkfit.base.units import GIB, MIB, ceil_div
from sparkfit.base.version import version
from sparkfit.storage.access import s3_endpoint, s3_region
from sparkfit.storage.buckets import Bucket
from sparkfit.storage.threads import AT_ONCE, ahead, do_all

COPIED_PART = GIB  # assumed: S3 copies such a part within a client's time limit
LEAST_PART, _MOST_PARTS = 5 * MIB, 10_000  # documented
_DELETED_AT_ONCE = 1000  # documented: DeleteObjects
_OPEN_OBJECTS = 2**14
_CONNECT_SECONDS, _STALLED_SECONDS = 3, 30


class S3Bucket(Bucket):
    credentials = (
        "They come from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_PROFILE or the machine's "
        "role."
    )
    longest_upload = 8 * GIB  # pyarrow's most is 97 GiB, and several tasks are faster than one.

    def __init__(self, url: str) -> None:
        super().__init__(url)
        # pyarrow opens an object by a request. In S3 it is then tied to no connection or version.
        self._opened = lru_cache(_OPEN_OBJECTS)(super()._open)

    def _open(self, key: str, size: int) -> Any:
        return self._opened(key, size)

    @cached_property
    def _region(self) -> str:
        from pyarrow.fs import resolve_s3_region

        return s3_region() or ("us-east-1" if s3_endpoint() else resolve_s3_region(self.name))

    def filesystem(self, tries: int) -> Any:
        from pyarrow import __version__
        from pyarrow.fs import AwsDefaultS3RetryStrategy, S3FileSystem

        # With this, a small object takes one request and not three.
        delayed = {"allow_delayed_open": True} if version(__version__) >= (21,) else {}
        return S3FileSystem(
            region=self._region,
            endpoint_override=s3_endpoint(),
            retry_strategy=AwsDefaultS3RetryStrategy(tries - 1),
            connect_timeout=_CONNECT_SECONDS,
            request_timeout=_STALLED_SECONDS,
            **delayed,
        )

    def _through(self) -> str:
        return f" at {endpoint}" if (endpoint := s3_endpoint()) else ""

    @cached_property
    def _boto(self) -> Any:
        try:
            from boto3 import Session
            from botocore.config import Config
        except ImportError:
            fix = "Run pip install boto3, on this machine only."
            raise UsageError(f"Writing to {self.url} takes boto3. {fix}") from None
        config = Config(
            retries={"total_max_attempts": 1},
            connect_timeout=_CONNECT_SECONDS,
            read_timeout=10 * _STALLED_SECONDS,
            max_pool_connections=AT_ONCE**2,
        )
        return Session().client("s3", self._region, endpoint_url=s3_endpoint(), config=config)

    def _call(self, verb: str, key: str, operation: str, **arguments: Any) -> Any:
        def request() -> Any:
            method = getattr(self._boto, operation)
            from botocore.exceptions import BotoCoreError, ClientError

            try:
                answer = method(Bucket=self.name, **arguments)
            except (BotoCoreError, ClientError) as error:
                raise OSError(str(error)) from None
            if errors := answer.get("Errors"):
                raise OSError(f"{errors[0]['Code']} for '{errors[0]['Key']}'")
            return answer

        return self.ask(verb, key, request)

    def _pages(self, verb: str, operation: str, *markers: str, **arguments: Any) -> Iterator[Any]:
        while True:
            yield (page := self._call(verb, arguments.get("Prefix", ""), operation, **arguments))
            if not page.get("IsTruncated"):
                return
            arguments |= {name: page[f"Next{name}"] for name in markers if page.get(f"Next{name}")}

    def can_join(self, sizes: Sequence[int]) -> bool:
        parts = sum(ceil_div(size, COPIED_PART) for size in sizes)
        return parts <= _MOST_PARTS and all(size >= LEAST_PART for size in sizes[:-1])

    def join(self, key: str, sources: Sequence[tuple[str, int]]) -> None:
        if len(sources) == 1 and sources[0][1] <= COPIED_PART:
            source = {"Bucket": self.name, "Key": sources[0][0]}
            self._call("write", key, "copy_object", Key=key, CopySource=source)
            return
        ranges = []
        for name, size in sources:
            parts = ceil_div(size, COPIED_PART)
            ranges += [(name, size * n // parts, size * (n + 1) // parts) for n in range(parts)]
        upload = self.begin_upload(key)

        def copy(number: int) -> dict[str, Any]:
            name, start, stop = ranges[number - 1]
            part = {"Key": key, "UploadId": upload, "PartNumber": number}
            part["CopySource"] = {"Bucket": self.name, "Key": name}
            part["CopySourceRange"] = f"bytes={start}-{stop - 1}"
            tag = self._call("write", key, "upload_part_copy", **part)["CopyPartResult"]["ETag"]
            return {"PartNumber": number, "ETag": tag}

        copied = {"Parts": list(ahead(copy, range(1, len(ranges) + 1)))}
        finished = {"Key": key, "UploadId": upload, "MultipartUpload": copied}
        try:
            self._call("write", key, "complete_multipart_upload", **finished)
        except FileNotFoundError as error:
            if not self._is_finished(key, sum(size for _, size in sources)):
                raise self.failed("write", key, error) from None

    def begin_upload(self, key: str) -> str:
        return str(self._call("write", key, "create_multipart_upload", Key=key)["UploadId"])

    def delete_all(self, keys: Sequence[str]) -> None:
        self._delete([{"Key": key} for key in keys])

    def _delete(self, objects: Sequence[dict[str, str]]) -> None:
        for start in range(0, len(objects), _DELETED_AT_ONCE):
            some = {"Objects": objects[start : start + _DELETED_AT_ONCE], "Quiet": True}
            self._call("delete", objects[start]["Key"], "delete_objects", Delete=some)

    def clear(self, key: str) -> None:
        prefix = f"{key}/"
        self.abort_uploads(prefix)
        pages = self._pages("list", "list_objects_v2", "ContinuationToken", Prefix=prefix)
        self.delete_all([each["Key"] for page in pages for each in page.get("Contents", ())])
        # A bucket with versions keeps what was deleted. A store may refuse to list or delete those.
        with suppress(UsageError):
            markers = ("KeyMarker", "VersionIdMarker")
            pages = self._pages("list", "list_object_versions", *markers, Prefix=prefix)
            kept = (v for p in pages for k in ("Versions", "DeleteMarkers") for v in p.get(k, ()))
            self._delete([{"Key": each["Key"], "VersionId": each["VersionId"]} for each in kept])

    def abort_uploads(self, *prefixes: str) -> None:
        def abort(upload: dict[str, Any]) -> None:
            named = {"Key": upload["Key"], "UploadId": upload["UploadId"]}
            with suppress(FileNotFoundError):
                self._call("abort the upload to", upload["Key"], "abort_multipart_upload", **named)

        # Given a prefix that is not a whole key, MinIO would list none.
        markers = ("KeyMarker", "UploadIdMarker")
        pages = self._pages("list the uploads to", "list_multipart_uploads", *markers)
        uploads = (upload for page in pages for upload in page.get("Uploads", ()))
        do_all(abort, [upload for upload in uploads if upload["Key"].startswith(prefixes)])
