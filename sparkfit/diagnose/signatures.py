"""Load the catalogue of known faults from profiles/signatures/. markers.toml documents it."""

import re
from functools import cache

import msgspec

from sparkfit.base.files import PROFILES, read_toml
from sparkfit.base.findings import Severity


# Records are dictionary keys for every block of a log, and hashing their patterns would be slow.
class _Record(msgspec.Struct, eq=False, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Makes a misspelt key in a TOML file an error."""


class Lines(_Record, frozen=True, kw_only=True):
    match: tuple[str, ...]
    unless: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    unless_after: tuple[str, ...] = ()


class Detail(_Record, frozen=True, kw_only=True):
    match: tuple[str, ...]
    says: str
    fix: str


class Signature(Lines, frozen=True, kw_only=True):
    says: str
    fix: str = ""
    subject: str = ""
    severity: Severity = "error"
    in_failure: bool = False
    thrown_by: bool = False
    at_least: int = 1
    recovered_by: tuple[str, ...] = ()
    noise_up_to: float = 0
    normal_at_shutdown: bool = False
    hidden_by: tuple[str, ...] = ()
    details: tuple[Detail, ...] = ()

    def matches(self, text: str) -> bool:
        return re.search("|".join(self.match), text) is not None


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
    folder = PROFILES / "signatures"
    files = [read_toml(path) for path in sorted(folder.glob("*.toml"))]
    tables = {
        table: {name: each for file in files for name, each in file.get(table, {}).items()}
        for table in ("markers", "faults")
    }
    return msgspec.convert(tables, Catalogue)


@cache
def fault_ids() -> dict[Signature, str]:
    """Every signature, with the id of the fault that it shows."""
    return {each: id for id, fault in catalogue().faults.items() for each in fault.signatures}
