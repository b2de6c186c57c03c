"""Azure's Blob Storage, with or without a hierarchical namespace."""

import os
from typing import Any
from urllib.parse import urlsplit

from sparkfit.base.errors import UsageError
from sparkfit.base.version import version
from sparkfit.storage.buckets import Bucket


class AzureContainer(Bucket):
    credentials = (
        "They come from AZURE_STORAGE_KEY, AZURE_STORAGE_SAS_TOKEN, "
        "AZURE_STORAGE_CONNECTION_STRING, `az login` or the machine's identity."
    )

    def filesystem(self, tries: int) -> Any:
        from pyarrow import __version__, fs

        if version(__version__) < (20,):  # Earlier ones take no SAS token.
            raise UsageError(f"This pyarrow cannot open {self.url}. Install pyarrow 20 or later.")
        account, dot, domain = self.url.partition("@")[2].partition(".")
        fields = os.getenv("AZURE_STORAGE_CONNECTION_STRING", "").split(";")
        stated = dict(field.partition("=")[::2] for field in fields)
        stated = stated if stated.get("AccountName", account) == account else {}
        host, scheme = dot + domain.replace("dfs.", "blob.", 1), "https"
        if endpoint := stated.get("BlobEndpoint"):
            scheme, host = urlsplit(endpoint)[:2]
            host = host.removeprefix(account) if host.startswith(f"{account}.") else host
        options = {"blob_storage_authority": host, "blob_storage_scheme": scheme}
        options |= {"dfs_storage_authority": host.replace(".blob.", ".dfs.", 1)}
        token = stated.get("SharedAccessSignature") or os.getenv("AZURE_STORAGE_SAS_TOKEN")
        if key := stated.get("AccountKey") or os.getenv("AZURE_STORAGE_KEY"):
            options["account_key"] = key
        elif token:
            options["sas_token"] = f"?{token.lstrip('?')}"
        return fs.AzureFileSystem(account, dfs_storage_scheme=scheme, **options)
