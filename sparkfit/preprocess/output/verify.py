"""Whether a finished data set is safe to train on.

The work is cut into checks, each of which streams a piece of one file. `sparkfit verify` runs them
one after another, and the job's last stage spreads them over its executors.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding, Report
from sparkfit.base.units import plural
from sparkfit.preprocess.input.rows import too_many_skipped
from sparkfit.preprocess.output import FORMATS, layout
from sparkfit.preprocess.output.binary import SPEC
from sparkfit.preprocess.output.destination import Folder
from sparkfit.preprocess.output.layout import AGAIN, Checks, Splits
from sparkfit.preprocess.output.manifest import (
    MANIFEST,
    Manifest,
    decode_manifest,
    refuse_unfinished,
)
from sparkfit.preprocess.output.values import Checked, Fault, merge, run_check
from sparkfit.storage.checksums import Checksums, ReadChecksums, checksums, join
from sparkfit.storage.places import Place, each_near, listed, name_in, place

# Only the run could see these, as an output has no days, and id 0 is also that of a missing value.
_FROM_THE_RUN = ("ids-collapsed", "last-day-short")


def verify(directory: str | Path) -> Report:
    folder = listed(place(directory))
    content = Folder(folder).manifest()
    refuse_unfinished(content, folder)
    manifest = decode_manifest(content, folder)
    planned = plan_checks(folder, manifest.summary.rows if manifest else None)
    results, findings = list(each_near(folder, run_check, planned.checks, 4)), planned.findings
    if manifest:
        skipped, rows = manifest.summary.skipped_rows, sum(manifest.summary.rows.values())
        findings += _differences(folder, manifest, results)
        findings += too_many_skipped(skipped / max(1, skipped + rows))
        findings += [each for each in manifest.summary.findings if each.id in _FROM_THE_RUN]
    elif content is not None:
        message = f"{MANIFEST} in {folder} is damaged or edited, so the other files may be too."
        fix = "Copy the data set again. To check only its values, move that file away."
        findings.append(Finding.error("manifest", message, fix))
    has_checksums = bool(manifest and manifest.has_checksums)
    findings += _blanks(planned, results, has_checksums)
    if not has_checksums:
        record = f"its {MANIFEST} is of format 1" if manifest else f"it has no usable {MANIFEST}"
        message = f"The bytes were not checked against checksums, because {record}. Damage that"
        message += " leaves values in range, such as a stretch of zeros, would not be found."
        fix = "If this is a copy, compare it with the original. `sparkfit run` records checksums."
        findings.append(Finding.info("no-checksums", message, fix))
    return report(planned, results)


def plan_checks(folder: Place, splits: Splits | None = None) -> Checks:
    """The checks for the data set in `folder`, whatever its format."""
    try:
        for each in FORMATS.values():
            if planned := each.plan_checks(folder, splits or dict.fromkeys(layout.SPLITS, 0)):
                return planned
        problem = f"has no {SPEC}" if folder.is_dir() else "is not a folder"
    except OSError as error:
        problem = f"cannot be read ({error})"
    raise UsageError(f"{folder} {problem}. Give the folder that holds train, test and {SPEC}.")


def report(planned: Checks, results: Iterable[Checked]) -> Report:
    """The verdict, from what `run_check` gave for each check, in any order."""
    faults = merge(fault for result in results for fault in result.faults)
    findings = [*planned.findings, *(_explain(f) if isinstance(f, Fault) else f for f in faults)]
    if Report(tuple(findings)).ok:
        rows = ", ".join(f"{split} {count:,}" for split, count in planned.rows.items())
        findings.append(Finding.info("verified", f"Every value is in range. Rows: {rows}."))
    return Report(tuple(findings))


def mismatches(expected: Checksums, results: Iterable[Checked], read: ReadChecksums) -> list[Place]:
    """The files whose checksums differ. Those that the checks did not read whole are read now."""
    spans = join(result.span for result in results if result.span).values()
    found = {span.path: span.crc for span in spans if span.size == span.path.stat().st_size}
    found |= read(path for path in expected if path not in found)
    return [path for path, crc in expected.items() if found.get(path) != crc]


def _differences(folder: Place, manifest: Manifest, results: list[Checked]) -> Iterator[Finding]:
    """Rows and dictionaries must be as written. People edit the rest, or leave it out of a copy."""
    found = (path for split in manifest.summary.rows for path in folder.glob(f"{split}/[!._]*"))
    present = (name_in(folder, path) for path in found)
    paths = {name: folder / name for name in sorted({*manifest.files, *present})}
    sizes = {name: path.stat().st_size for name, path in paths.items() if path.is_file()}
    changed = {name for name in paths if sizes.get(name) != manifest.files.get(name)}
    expected = {paths[name]: crc for name, crc in manifest.crc32.items() if name not in changed}
    differ = set(mismatches(expected, results, checksums))
    changed |= {name for name, path in paths.items() if path in differ}
    grave = set(filter(layout.holds_rows, changed))
    grave |= {name for name in changed & sizes.keys() if name.startswith(layout.DICTIONARIES)}
    if named := sorted(grave or changed):
        state = "is missing" if named[0] not in sizes else f"is not as {MANIFEST} records it"
        total = f" In all, {len(named):,} files are missing or differ." if len(named) > 1 else ""
        message = f"{named[0]} {state}.{total}"
        fix = "Copy them again. Or delete them, and repeat the `sparkfit run` that wrote them."
        if not grave:
            fix = "If you did not edit them or leave them out, copy them again."
        yield Finding("manifest", "error" if grave else "warning", message, fix)


def _blanks(planned: Checks, results: Sequence[Checked], has_checksums: bool) -> Iterator[Finding]:
    """Warn of zeros where data should be. They are in range, so no other check sees them."""
    for split in (split for split, rows in planned.rows.items() if rows):
        pairs = [p for p in zip(planned.checks, results, strict=True) if p[0].file.split == split]
        filled = {feature for _, result in pairs for feature in result.filled}
        channels = {feature.channel for feature in filled}
        if split == "train" and "label" not in channels:
            message = "The train split has no click, so a model can learn nothing from it."
            yield Finding.warning("no-clicks", message, f"Check the input's labels. {AGAIN}")
        if has_checksums:
            continue
        # One dense column may be missing throughout, and a table may have no id but 0.
        no_dense = "numerical" not in channels
        empty = dict.fromkeys(f for c, _ in pairs for f in c.file.features if f not in filled)
        blank = [f for f in empty if f.cardinality > 1 or (f.channel == "numerical" and no_dense)]
        if not filled or (blank and split == "train"):
            part = f"{plural(len(blank), 'column')}, first {blank[0].name}, of " if filled else ""
            message = f"There are only zeros in {part}the {split} split, as in an unfinished copy."
            yield Finding.warning("split-blank", message, AGAIN)


def _explain(fault: Fault) -> Finding:
    name, channel, _, size = fault.feature
    place = f"{fault.split}, {name}, row {fault.row} (from 0)"
    total = f" {fault.total:,} rows of this column are wrong." if fault.total > 1 else ""
    if channel == "categorical":
        message = f"{place}: id {fault.value} is outside 0 to {size - 1}, for cardinality {size}."
        message += f" In training this is a CUDA device-side assert.{total}"
        fix = "A cardinality is the largest id plus 1."
        fix += " Use the spec that was written with these files, or preprocess again."
        return Finding.error("id-out-of-range", message, fix)
    if channel == "numerical":
        message = f"{place}: {fault.value} is not finite, and would make the loss NaN.{total}"
        fix = "Preprocess again with `sparkfit run`, which writes 0 where ln(x+3) is undefined."
        return Finding.error("dense-not-finite", message, fix)
    message = f"{place}: the label is {fault.value}, not 0 or 1.{total}"
    return Finding.error("label-invalid", message, AGAIN)
