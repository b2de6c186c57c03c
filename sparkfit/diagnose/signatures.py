"""Load profiles/signatures.toml, the catalogue of known faults. It documents each field."""

from functools import cache

import msgspec

from sparkfit.files import PROFILES, read_toml
from sparkfit.findings import Severity


class _Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Makes a misspelt key in the TOML file an error."""


class Lines(_Record, frozen=True, kw_only=True):
    match: tuple[str, ...]
    unless: tuple[str, ...] = ()


class Detail(_Record, frozen=True, kw_only=True):
    marker: str
    says: str
    fix: str


class Signature(Lines, frozen=True, kw_only=True):
    says: str
    fix: str = ""
    severity: Severity = "error"
    at_least: int = 1
    recovered_by: tuple[str, ...] = ()
    noise_up_to: float = 0
    normal_at_shutdown: bool = False
    hidden_by: tuple[str, ...] = ()
    detail: Detail | None = None


class Fault(_Record, frozen=True, kw_only=True):
    fix: str
    signatures: tuple[Signature, ...]
    follows: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    figures: tuple[str, ...] = ()


class Catalogue(_Record, frozen=True, kw_only=True):
    markers: dict[str, Lines]
    faults: dict[str, Fault]


@cache
def catalogue() -> Catalogue:
    return msgspec.convert(read_toml(PROFILES / "signatures.toml"), Catalogue)
