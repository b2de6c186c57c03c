"""The requests to one bucket, through pyarrow. Each is retried, and a refusal is explained.

No error here is an OSError but FileNotFoundError, so that a store's fault never passes for damage
to a file.
"""

import errno
import os
import random
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import count
from typing import Any, ClassVar, NamedTuple, TypeVar

from sparkfit.base.errors import SparkfitError, UsageError, failure
from sparkfit.base.findings import Finding
from sparkfit.base.redaction import redacted
from sparkfit.storage.threads import do_all

R = TypeVar("R")

_TRIES = 12
_PARTS_BEHIND = 4
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 20
_MISSING = re.compile(
    r"NO_SUCH_KEY|NoSuch(Key|Upload)|RESOURCE_NOT_FOUND|NOT_FOUND|BlobNotFound|does not exist"
    r"|No such file or directory|Cannot use file .* as a directory"
    r"|InvalidRange|OUT_OF_RANGE"  # The object is no longer the one that was listed.
)
_BUSY = re.compile(r"SLOW_DOWN|SlowDown|THROTTL|SERVICE_UNAVAILABLE|ServerBusy|\b(429|503)\b")
_NO_BUCKET = re.compile(
    r"NO_SUCH_BUCKET|NoSuchBucket|InvalidBucketName|ContainerNotFound|bucket does not exist"
)
_REGION = re.compile(r"configured region is|PermanentRedirect|AuthorizationHeaderMalformed")
_SECRET = re.compile(
    r"SIGNATURE_DOES|SignatureDoes|INVALID_ACCESS_KEY|InvalidAccessKey|(Expired|Invalid)Token"
    r"|UNAUTHENTICATED|Could not create a OAuth2|AuthenticationFailed|Failed to get token"
    r"|Unable to locate credentials"
)
_DENIED = re.compile(
    r"ACCESS_DENIED|AccessDenied|PERMISSION_DENIED|Authorization\w*(Failure|Mismatch)"
)
_NEVER = re.compile(
    r"NotImplemented|MethodNotAllowed|InvalidObjectState|BlobArchived|QuotaExceeded|StorageFull"
)


class Stat(NamedTuple):
    """An object, under the names that `os.stat` has."""

    st_size: int
    st_mtime_ns: int = 0  # in whole seconds, as only a listing tells more
    exact_ns: int = 0


def _stat(found: Any) -> Stat:
    return Stat(found.size, found.mtime_ns // 10**9 * 10**9, found.mtime_ns)


def _client_errors() -> tuple[type[Exception], ...]:
    from pyarrow import ArrowException

    return OSError, ArrowException


def _without_key(error: Exception, key: str) -> str:
    """A key may have any words in it, and a short one may be a part of the client's own words."""
    return re.sub(rf"(?<=['/=]){re.escape(key)}(?!\w)", "", str(error))


def stop_retrying() -> None:
    """A process that was told to stop must not wait for a store that is down."""
    Bucket.may_retry = False


def _may_retry_after(seconds: float) -> bool:
    """It polls, as a signal's handler could deadlock on setting an event."""
    end = time.monotonic() + seconds
    while Bucket.may_retry and time.monotonic() < end:
        time.sleep(_FIRST_PAUSE)
    return Bucket.may_retry


@contextmanager
def patiently() -> Iterator[None]:
    """A job's tasks try even their first request in full, as the driver has reached the store."""
    before, Bucket.first_tries = Bucket.first_tries, _TRIES
    try:
        yield
    finally:
        Bucket.first_tries = before


class Bucket:
    """`url` has the scheme and the bucket. A key is a path within it."""

    credentials: ClassVar[str]  # where they are looked for, as a sentence
    longest_upload: ClassVar[int] = 2**63  # Of a larger object, parts are uploaded and joined.
    # A store that has never answered is more likely misnamed than busy, so it gets fewer tries.
    first_tries: ClassVar[int] = 3
    may_retry: ClassVar[bool] = True

    def __init__(self, url: str) -> None:
        self.url, self.name = url, url.partition("://")[2].partition("@")[0]
        self._has_answered = False

    def filesystem(self, tries: int) -> Any:
        """A client that makes each request so many times at most."""
        raise NotImplementedError

    @cached_property
    def _client(self) -> Any:
        return self.filesystem(1)

    @cached_property
    def _patient_client(self) -> Any:
        """Only pyarrow can repeat a part of a long upload."""
        return self.filesystem(_TRIES)

    def stat(self, key: str) -> Stat | None:
        """None stands for a folder."""

        def request() -> Any:
            found = self._client.get_file_info(self._path(key))
            if found.type.name == "NotFound":
                raise FileNotFoundError
            return found

        found = self.ask("read", key, request)
        return _stat(found) if found.is_file else None

    def objects(self, key: str) -> dict[str, Stat]:
        """All that are below a key, at any depth."""
        from pyarrow.fs import FileSelector

        selector = FileSelector(self._path(key), recursive=True)
        try:
            found = self.ask("list", key, lambda: self._client.get_file_info(selector))
        except FileNotFoundError:
            return {}
        return {f.path.partition("/")[2]: _stat(f) for f in found if f.is_file}

    def read_into(self, key: str, size: int, offset: int, target: memoryview) -> None:
        """Fill `target` from an object of that size."""

        def request() -> None:
            if self._open(key, size).get_stream(offset, len(target)).readinto(target) < len(target):
                raise FileNotFoundError

        try:
            self.ask("read", key, request)
        except FileNotFoundError as error:
            error.strerror = "It is gone, or has been replaced"
            raise

    def _open(self, key: str, size: int) -> Any:
        file = self._client.open_input_file(self._path(key))
        if file.size() != size:
            raise FileNotFoundError
        return file

    def put(self, key: str, data: bytes | bytearray | memoryview) -> None:
        def request() -> None:
            with self._client.open_output_stream(self._path(key), compression=None) as stream:
                stream.write(data)

        self.ask("write", key, request)

    @contextmanager
    def upload(self, key: str) -> Iterator[Callable[[Any], None]]:
        """Yield a function that sends a part.

        pyarrow publishes whatever it was given, so after an error the object is deleted.
        """
        client, path, parts = self._patient_client, self._path(key), count(1)
        stream = self.ask("write", key, lambda: client.open_output_stream(path, compression=None))

        def send(data: Any) -> None:
            try:
                stream.write(data)
                if next(parts) % _PARTS_BEHIND == 0:  # pyarrow would queue them without any bound.
                    stream.flush()
            except _client_errors() as error:
                raise self.failed("write", key, error) from None

        try:
            yield send
            size = stream.tell()
        except BaseException:
            with suppress(*_client_errors(), SparkfitError):
                stream.close()
                self.delete(key)
            raise
        try:
            stream.close()
        except _client_errors() as error:
            if not self._is_finished(key, size):
                raise self.failed("write", key, error) from None

    def _is_finished(self, key: str, size: int) -> bool:
        """If only the answer to an upload's end was lost, a second try finds no such upload."""
        with suppress(FileNotFoundError):
            return bool((found := self.stat(key)) and found.st_size == size)
        return False

    def can_join(self, sizes: Sequence[int]) -> bool:
        return len(sizes) == 1

    def join(self, key: str, sources: Sequence[tuple[str, int]]) -> None:
        """Have the store make an object of others, which are given with their sizes."""
        ((source, _),) = sources
        self.ask("write", key, lambda: self._client.copy_file(self._path(source), self._path(key)))

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            self.ask("delete", key, lambda: self._client.delete_file(self._path(key)))

    def delete_all(self, keys: Sequence[str]) -> None:
        do_all(self.delete, keys)

    def clear(self, key: str) -> None:
        """Delete all that is below a key, and would be billed."""
        self.delete_all(list(self.objects(key)))

    def begin_upload(self, key: str) -> str:
        """Return the id of a new upload in parts. Only S3 has such."""
        return ""

    def abort_uploads(self, *prefixes: str) -> None:
        """End the unfinished uploads to keys that begin so. Only S3 bills those for ever."""

    def ask(self, verb: str, key: str, request: Callable[[], R]) -> R:
        for tried in count(1):
            try:
                result = request()
            except _client_errors() as error:
                said = _without_key(error, key)
                if _NO_BUCKET.search(said):
                    raise self._no_bucket() from None
                explained = self.failed(verb, key, error)
                if isinstance(explained, UsageError):
                    raise explained from None
                if isinstance(error, FileNotFoundError) or _MISSING.search(said):
                    raise self._missing(key) from None
                self._has_answered |= bool(_BUSY.search(said))
                tries = _TRIES if self._has_answered else self.first_tries
                pause = random.uniform(0.5, 1) * min(_FIRST_PAUSE * 2**tried, _LONGEST_PAUSE)
                if tried >= tries or not _may_retry_after(pause):
                    raise explained from None
            else:
                self._has_answered = True
                return result
        raise AssertionError

    def failed(self, verb: str, key: str, error: Exception) -> SparkfitError:
        said = re.sub(r"^When .*?: | \(Request ID.*", "", " ".join(str(error).split()))
        message = f"Cannot {verb} {self.url}/{key}{self._through()}. The store's client said: "
        message += f"{redacted(said)[:400].rstrip('.')}."  # Azure's quotes the SAS token.
        # Some answers do not say which.
        lack = f"are wrong, or lack the permission to {verb.removesuffix(' to')}"
        for pattern, fix in (
            (_REGION, "The region is wrong. Set AWS_REGION to the bucket's."),
            (_SECRET, f"The credentials are wrong, missing or out of date. {self.credentials}"),
            (_DENIED, f"The credentials {lack}. {self.credentials}"),
            (_NEVER, "Another try would not help. Mend that in the store, or use another."),
        ):
            if pattern.search(_without_key(error, key)):
                return _refusal(message, fix)
        return failure("store-unreachable", message, "Check the endpoint and the network.")

    def _missing(self, key: str) -> Exception:
        """A request for an object does not always tell whether it is the bucket that is missing."""
        if not self._has_answered:
            with suppress(*_client_errors()):
                if self._client.get_file_info(self.name).type.name == "NotFound":
                    return self._no_bucket()
            self._has_answered = True
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), f"{self.url}/{key}")

    def _no_bucket(self) -> UsageError:
        return _refusal(f"There is no bucket {self.url}{self._through()}.", "Check its name.")

    def _through(self) -> str:
        """Names an endpoint that is not the cloud's own."""
        return ""

    def _path(self, key: str) -> str:
        return f"{self.name}/{key}" if key else self.name


def _refusal(message: str, fix: str) -> UsageError:
    return UsageError.of([Finding.error("store-refused", message, fix)])
