"""Google Cloud Storage."""

import os
from datetime import timedelta
from typing import Any

from sparkfit.storage.buckets import Bucket


class GoogleBucket(Bucket):
    credentials = (
        "They come from GOOGLE_APPLICATION_CREDENTIALS, `gcloud auth application-default login` or "
        "the machine's service account."
    )

    def filesystem(self, tries: int) -> Any:
        from pyarrow.fs import GcsFileSystem

        options: dict[str, Any] = {"retry_time_limit": timedelta(seconds=tries**2)}
        if emulator := os.getenv("STORAGE_EMULATOR_HOST"):
            scheme, _, host = emulator.rstrip("/").rpartition("://")
            options |= {"anonymous": True, "scheme": scheme or "http", "endpoint_override": host}
        return GcsFileSystem(**options)
