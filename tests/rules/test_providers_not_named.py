"""No service or library names a provider or one of its currencies. Only the provider's plug-in may."""

import re
from pathlib import PurePosixPath

import pytest
from babel.numbers import get_currency_name

from payonce.providers.registry import installed_providers
from tests.support.adapters import connector
from tests.upgrade.releases import RELEASES, REPOSITORY, git, require_commit

FOLDERS = ("services", "libs", "schemas/payonce", "client", "tools/payonce/cli")

# Words that point to a provider, and that its plug-in does not declare.
OTHER_WORDS = ("daraja", "safaricom", "nairobi", "kenya", "kenyan", "ksh", "kshs")
# Providers whose name is also an ordinary word.
ORDINARY_WORDS = ("increase",)


def banned_words():
    words = set(OTHER_WORDS)
    for name, connector_class in installed_providers().items():
        words |= {name, connector_class.title}
        for currency in connector(name).supported():
            words |= {currency, *(get_currency_name(currency, count, "en").split()[-1] for count in (1, 2))}
    return {word.lower() for word in words}


def pattern_for(words):
    """Finds each word in prose, and also in names such as `to_kes`, `MpesaSession` and `PAYONCE_MPESA__X`."""
    choices = []
    for word in sorted(words):
        spelling = "[-_ ]?".join(re.findall("[a-z0-9]+", word))
        starts = f"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{spelling})"
        choices.append(starts + "(?:(?![A-Za-z])|(?<=[a-z])(?=[A-Z]))")
    return re.compile("|".join(choices))


BANNED = pattern_for(banned_words())


def names_in(line):
    def is_prose(match):
        """A word in lower case, with nothing around it that makes it a name or a string."""
        before, after = line[: match.start()], line[match.end() :]
        in_a_name = re.search(r"""[_./"'`=-]$""", before) or re.match(r"""[_/"'`(A-Z]|\.\w""", after)
        return match[0] in ORDINARY_WORDS and not in_a_name

    return [match[0] for match in BANNED.finditer(line) if not is_prose(match)]


def released_migrations():
    """Their contents, because they have moved to other folders and can never be edited."""
    contents = set()
    for commit in RELEASES.values():
        require_commit(commit)
        for path in git("ls-tree", "-r", "--name-only", "-z", commit).decode().split("\0"):
            if "migrations" in PurePosixPath(path).parts and path.endswith(".sql"):
                contents.add(git("show", f"{commit}:{path}"))
    return contents


def mentions(root, paths, exempt):
    found = []
    for path in paths:
        if (content := (root / path).read_bytes()) not in exempt:
            # Line 0 is the file's own path.
            for number, line in enumerate([path, *content.decode(errors="replace").splitlines()]):
                found += [f"{path}:{number}: {name}" for name in names_in(line)]
    return found


def test_no_service_or_library_names_a_provider():
    listing = git("ls-files", "--cached", "--others", "--exclude-standard", "-z", "--", *FOLDERS)
    paths = [path for path in listing.decode().split("\0") if (REPOSITORY / path).is_file()]
    for folder in FOLDERS:
        assert any(path.startswith(f"{folder}/") for path in paths), f"{folder} has moved."
    found = mentions(REPOSITORY, paths, released_migrations())
    assert not found, "Ask the connector, or move the code into the plug-in:\n" + "\n".join(found)


@pytest.mark.parametrize(
    "line",
    [
        "# M-Pesa signs nothing",
        "from payonce.mpesa import codes",
        "class MpesaDesk:",
        "isMPesa = readDarajaReply()",
        "PAYONCE_INCREASE__BASE_URL",
        "from payonce.increase import replies",
        'if name == "increase":',
        "where provider = 'increase'",
        "increase_client.get()",
        "increase.get()",
        "/callbacks/increase",
        "Increase lists its transfers.",
        "Safaricom's portal",
        "whole shillings only",
        "SHILLING_MINOR = 100",
        "in US dollars",
        "<option>KES</option>",
        "to_usd(amount)",
        "USD100",
        "Africa/Nairobi",
    ],
)
def test_the_check_finds_a_name_however_it_is_written(line):
    assert names_in(line)


@pytest.mark.parametrize(
    "line",
    [
        "A deposit will increase the balance.",
        "This shows the increase.",
        "Versions are increasing, and it increases them.",
        "It takes and makes CAKES.",
        "statusDetail",
    ],
)
def test_the_check_passes_ordinary_words(line):
    assert names_in(line) == []


def test_only_a_released_migration_is_exempt(tmp_path):
    files = {"0001.sql": b"-- KES\n", "0002.sql": b"select 1;\n-- KES\n", "mpesa.py": b""}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    assert mentions(tmp_path, files, {files["0001.sql"]}) == ["0002.sql:2: KES", "mpesa.py:0: mpesa"]
