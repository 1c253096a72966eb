"""Finds the secrets among environment variables, and masks them in text.

No list of names covers every secret. So each value in the shell counts as a secret, unless its form shows
that it is harmless, like a path, a number or an ordinary word.
"""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, unquote

SECRET_NAME = re.compile(
    r"PASSW(OR)?D|PASSPHRASE|SECRET|CREDENTIAL|(TOKEN|API_?KEY|ACCESS_?KEY)(?![A-Z])"
    r"|(^|[_-])(PASS|PW|PIN|PAT|KEY|AUTH|COOKIE)$|[_-]PWD$|(^|_)(KEY|AUTH)_",
    re.IGNORECASE,
)
# The system and the Actions runner set these, and logs are full of their values.
PUBLIC_NAME = re.compile(
    r"USER|LOGNAME|HOSTNAME|LANG(UAGE)?|LC_[A-Z]+|(COLOR)?TERM|LS_COLORS|(NO_PROXY|no_proxy)|FLAGS_\w+"
    r"|PYTEST_\w+"
    r"|RUNNER_(NAME|OS|ARCH)|GITHUB_(SHA|JOB|WORKFLOW|ACTOR|EVENT_NAME|RUN_ID|\w*REF(_NAME)?|REPOSITORY\w*)"
)
URL = re.compile(r"(?<=://)(?:(?P<login>[^\s/@:]*(?::\S*)?)@)?[\w.\[\]:-]*")
# Matches a password even if no variable holds the URL, as when the URL comes from pip.conf.
URL_PASSWORD = re.compile(r"://[^\s/@:]{0,200}:([^\s/]{1,1000})@")
SETTING = re.compile(r"""([\w-]+)["']?\s*[=:]\s*["']?([^\s"',;&]+)""")
SEPARATORS = re.compile(r"""[\s,;:=&?#@"'{}\[\]()]+""")
WORD = re.compile(r"[A-Z]?[a-z]{1,15}|[A-Z]{1,15}")
NUMBER = re.compile(r"[-+v]?\d{1,7}([.,:ex-]+\d{1,7})*")
DTYPE = re.compile(r"(b?float|u?int|complex)\d+")
SWITCH = re.compile(r"true|false|none|null|yes|off", re.IGNORECASE)
ROOTED_PATH = re.compile(r"(~|\.\.?|/[a-z][a-z0-9_.-]*)(/[^:=@?\n]*)?")
RELATIVE_PATH = re.compile(r"[a-z0-9_.-]+(/[a-z0-9_.-]*)+|[\w-]+\.(py|sh|ya?ml|json|txt|csv|np[yz]|pd\w+)")
# Shorter texts occur everywhere by chance. The first bound is for a value that is known to be a secret.
MIN_SECRET_LENGTH = 3
MIN_VALUE_LENGTH = 6
MIN_PART_LENGTH = 8
# A message may be cut in the middle of a secret, so a start of this length is masked too.
MIN_PREFIX_LENGTH = 12
MIN_PREFIX_LENGTH_AT_END = 4


class Secrets:
    """Holds the texts to mask. Each is replaced by the name of its variable, as in `[$PGPASSWORD]`."""

    def __init__(self, shell: Mapping[str, str]) -> None:
        self._names: dict[str, str] = {}
        self._words: dict[str, str] = {}
        self._seen: set[tuple[str, str]] = set()
        self.add_evident(shell)
        for name, value in shell.items():
            if PUBLIC_NAME.fullmatch(name):
                continue
            for text in _possible_secrets(value):
                self._add(name, text)
            if WORD.fullmatch(value) and len(value) >= MIN_VALUE_LENGTH:
                self._words[name] = value

    def add_evident(self, variables: Mapping[str, str]) -> None:
        """Add the secrets of variables that are otherwise public, such as those of the config."""
        for name, value in variables.items() - self._seen:
            self._seen.add((name, value))
            for text in evident_secrets(name, value):
                self._add(name, text)

    def mask(self, text: str) -> str:
        """Return the text without any secret."""
        parts = []
        done = 0
        for start, end, label in sorted(self._spans(text), key=lambda span: (span[0], -span[1])):
            if start >= done:
                parts += [text[done:start], label]
            done = max(done, end)
        return "".join([*parts, text[done:]])

    def _add(self, name: str, secret: str) -> None:
        """Remember every spelling of a secret, with the name of its variable."""
        for spelling in _spellings(secret):
            self._names.setdefault(spelling, name)

    def _spans(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Yield the start, the end and the replacement of each secret in the text."""
        for secret, name in self._names.items():
            for start, end in _occurrences(secret, text):
                yield start, end, f"[${name}]"
        # A word may be a password too. It is masked only after its name, as in a listing of the environment.
        for name, word in self._words.items():
            for found in re.finditer(rf"""{re.escape(name)}["']?\s*[=:]\s*["']?({word})\b""", text):
                yield *found.span(1), f"[${name}]"
        for found in URL_PASSWORD.finditer(text):
            if not found[1].startswith("[$"):
                yield *found.span(1), "[$password]"


def evident_secrets(name: str, value: str) -> list[str]:
    """Return what the name, a URL or a setting such as `password=...` shows to be a secret."""
    if name.startswith("FLAGS_") or _is_path_list(value, ROOTED_PATH):
        return []
    found = [setting[2] for setting in SETTING.finditer(value) if SECRET_NAME.search(setting[1])]
    if SECRET_NAME.search(name):
        found += [*value.splitlines(), *_possible_secrets(value)]
    for login in (url["login"] for url in URL.finditer(value) if url["login"]):
        user, _, password = login.partition(":")
        # A token may stand in place of the user. HTTP clients log the pair in base 64.
        found += [password, _base64(unquote(login)), *_possible_secrets(user)]
    texts = (text.strip() for text in found)
    return [text for text in texts if len(text) >= MIN_SECRET_LENGTH and not SWITCH.fullmatch(text)]


def _possible_secrets(value: str) -> Iterator[str]:
    """Yield each line of a value and each part of a line, unless it is harmless."""
    for line in map(str.strip, value.splitlines()):
        if len(line) < MIN_VALUE_LENGTH or _is_harmless(line):
            continue
        if "://" in line:
            # The host says which server failed, so only what follows it is looked at.
            line = URL.sub("", line).replace("/", " ")
        else:
            yield line
        parts = SEPARATORS.split(line)
        yield from (part for part in parts if len(part) >= MIN_PART_LENGTH and not _is_harmless(part))


def _is_harmless(text: str) -> bool:
    """Return whether the text is an ordinary word, a number, a dtype or a list of paths."""
    is_plain = any(form.fullmatch(text) for form in (WORD, NUMBER, DTYPE))
    return is_plain or _is_path_list(text, ROOTED_PATH, RELATIVE_PATH)


def _is_path_list(text: str, *forms: re.Pattern[str]) -> bool:
    """Return whether each part of the text, split at colons, matches one of these forms of a path."""
    return all(any(form.fullmatch(path) for form in forms) for path in text.split(":") if path)


def _spellings(secret: str) -> set[str]:
    """Return the forms in which programs print a text."""
    quoted = quote(secret, safe="", errors="replace")
    spellings = {secret, quoted, unquote(secret), repr(secret)[1:-1], json.dumps(secret)[1:-1]}
    return spellings | ({_base64(secret)} if len(secret) >= MIN_VALUE_LENGTH else set())


def _base64(text: str) -> str:
    return base64.b64encode(text.encode(errors="replace")).decode().rstrip("=")


def _occurrences(secret: str, text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each place where the secret, or a long start of it, stands."""
    if len(secret) < MIN_VALUE_LENGTH:
        yield from (found.span() for found in re.finditer(rf"(?<!\w){re.escape(secret)}(?!\w)", text))
        return
    for found in re.finditer(re.escape(secret[:MIN_PREFIX_LENGTH]), text):
        start, end = found.span()
        while end - start < len(secret) and text.startswith(secret[end - start], end):
            end += 1
        # A text that goes on with other letters only starts like the secret.
        if end - start == len(secret) or not text[end : end + 1].isalnum():
            yield start, end
    for length in range(MIN_PREFIX_LENGTH_AT_END, MIN_PREFIX_LENGTH):
        if text.endswith(secret[:length]) and not WORD.fullmatch(secret[:length]):
            yield len(text) - len(secret[:length]), len(text)
