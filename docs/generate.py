"""Write the docs' reference tables from the code: python docs/generate.py

A region of a page lies between `<!-- generated: NAME -->` and `<!-- end -->`. REGIONS has the
function that fills each.
"""

import re
import textwrap
import tomllib
from collections import defaultdict
from pathlib import Path

from typer.main import get_command

from sparkfit.cli import app

DOCS = Path(__file__).parent
PROFILES = DOCS.parent / "profiles"
_REGION = re.compile(r"(?s)(<!-- generated: (\w+) -->\n).*?(<!-- end -->)")


def _wrapped(text, first="", rest=""):
    return textwrap.wrap(
        text, 120, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )


def _visible(command, kind):
    return [
        each
        for each in command.params
        if each.param_type_name == kind and not getattr(each, "hidden", False)
    ]


def _flag(option):
    return max(option.opts, key=len)


def _usage(option):
    if option.is_flag:
        return f"`{_flag(option)}`"
    return f"`{_flag(option)} {option.metavar or option.name.upper()}`"


def _argument(argument):
    name = (argument.metavar or argument.name).upper()
    if argument.nargs == -1 and not name.endswith(("...", "]")):
        name += "..."
    if argument.required or name.startswith("["):
        return name
    return f"[{name}]"


def _help(option):
    text = re.sub(r"(?<![\w`])--[a-z][a-z-]*", r"`\g<0>`", option.help or "")
    if option.is_flag or option.default is None:
        return text
    return f"{text} Default: {option.default}.".strip()


def _planning_options():
    """The options that --help lists under a group's title, by their flags."""
    shared = {}
    for command in get_command(app).commands.values():
        for option in _visible(command, "option"):
            if option.rich_help_panel:
                shared.setdefault(_flag(option), option)
    return shared


def _which_of(planning, taken):
    """Name the planning options that a command takes, or those that it lacks if they are fewer."""
    lacking = [flag for flag in planning if flag not in taken]
    if not lacking:
        return "The planning options."
    if len(lacking) < len(taken):
        return f"The planning options, except `{'`, `'.join(lacking)}`."
    return f"Of the planning options, `{'`, `'.join(taken)}`."


def commands():
    planning = _planning_options()
    for name, command in get_command(app).commands.items():
        usage = " ".join([name, *map(_argument, _visible(command, "argument"))])
        summary = command.short_help or command.help.partition("\n")[0]
        yield from _wrapped(f"**`{usage}`**: {summary}", "- ", "  ")
        taken = []
        for option in _visible(command, "option"):
            if option.rich_help_panel:
                taken.append(_flag(option))
            elif _flag(option) != "--json":  # The page describes it once, for all commands.
                line = f"{_usage(option)}: {_help(option)}".removesuffix(": ")
                yield from _wrapped(line, "  - ", "    ")
        if taken:
            yield from _wrapped(_which_of(planning, taken), "  - ", "    ")


def options():
    groups = defaultdict(list)
    for option in _planning_options().values():
        groups[option.rich_help_panel].append(option)
    for title, members in groups.items():
        yield from ("", f"| {title} | Meaning |", "|---|---|")
        for option in members:
            cells = (cell.replace("|", r"\|") for cell in (_usage(option), _help(option)))
            yield f"| {' | '.join(cells)} |"


def findings():
    table = tomllib.loads((PROFILES / "findings.toml").read_text())
    groups = defaultdict(list)
    for id, entry in table.items():
        groups[entry["group"]].append(f"- `{id}`: {entry['meaning']}")
    for title, lines in groups.items():
        yield from ("", f"## {title}", "", *lines)
    faults = {
        id
        for file in (PROFILES / "signatures").glob("*.toml")
        for id in tomllib.loads(file.read_text()).get("faults", ())
    }
    yield from ("", "## Only in logs", "")
    yield from _wrapped(", ".join(f"`{id}`" for id in sorted(faults - table.keys())))


REGIONS = {"commands": commands, "options": options, "findings": findings}


def regenerated(page):
    """The page's text, with each of its regions as the code now has it."""

    def fill(match):
        body = "\n".join(REGIONS[match[2]]()).strip()
        return f"{match[1]}\n{body}\n\n{match[3]}"

    return _REGION.sub(fill, page.read_text())


if __name__ == "__main__":
    for page in sorted(DOCS.glob("*.md")):
        if (text := regenerated(page)) != page.read_text():
            page.write_text(text)
            print(f"Wrote {page}")
