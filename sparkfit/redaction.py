"""Tells which settings are secrets, and takes secrets out of text that is quoted."""

import re
from collections.abc import Iterable

REDACTED = "*********(redacted)"  # as Spark prints it
RULE_KEY = "spark.redaction.regex"

# Documented: the default of spark.redaction.regex, widened to the keys of Azure, Google and APIs.
_WORDS = r"secret|password|token|(?:access|account|private|api)[._]?key"
_NAME = rf"(?i:{_WORDS})[\w.-]{{0,80}}"
_LOGIN = r"://[^\s/:@]{0,80}:(?=[^\s/@]{1,200}@)"  # up to the password in a URL
_VALUE = r"""(?:"[^"\n]*"|'[^'\n]*'|\S+)"""
# Each pattern's first group is what comes before the secret.
_IN_TEXT = (
    rf"""({_NAME}\\?["']?(?: ?=>? ?|: ?(?=\\?["']))|\bsig=){_VALUE}""",  # password=x, "token": "x"
    rf"((?:\bspark\.|--)[\w.-]{{0,200}}?{_NAME}(?:[,:]|[^\S\n]+(?!=))){_VALUE}",  # --password x
    rf"({_LOGIN})[^@]+",
)
# These name an object of Kubernetes, and are written into the manifests.
_REFERENCES = re.compile(
    r"spark\.kubernetes\.(container\.image|namespace|node\.|\w+\.(volumes|secrets|secretKeyRef)\.)"
)
_SHORTEST = 8  # A shorter value, such as `true`, is as likely to be part of any other text.


def is_secret(key: str, value: str, rules: Iterable[str] = ()) -> bool:
    """Spark's rule: the key or the value matches. `rules` are other values of its setting."""
    patterns = (rf"(?i:{_WORDS})|{_LOGIN}", *rules)
    matches = (re.search(pattern, text) for pattern in patterns for text in (key, value))
    return not _REFERENCES.match(key) and any(matches)


def shown(key: str, value: str) -> str:
    """A setting's value, as a message may give it."""
    return REDACTED if is_secret(key, value) else value


def without(secrets: Iterable[str], text: str) -> str:
    """Text without these values, wherever they stand in it."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, REDACTED) if len(secret) >= _SHORTEST else text
    return text


def redacted(text: str) -> str:
    """Somebody else's text, without any value that it gives under a secret's name."""
    for pattern in _IN_TEXT:
        text = re.sub(pattern, rf"\1{REDACTED}", text)
    return text
