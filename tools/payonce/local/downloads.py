"""The programs that the local stack runs, each fetched once into the user's cache."""

import asyncio
import fcntl
import os
import re
import shutil
import ssl
import subprocess
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from rich.console import Console

from payonce.runtime.errors import Fatal

# 4.3.0 to 4.4.0 can lose a commit marker (docs/deployment.md), which test_drill_findings.py would show.
KAFKA_VERSION = "4.2.2"
POSTGRES_VERSION = "18"
OLDEST_JAVA = 17

_POM = f"""\
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>payonce</groupId><artifactId>broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.logging.log4j</groupId><artifactId>log4j-slf4j-impl</artifactId>
      <version>2.25.3</version>
    </dependency>
  </dependencies>
</project>
"""

_console = Console(stderr=True, markup=False, highlight=False)


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """Returns a folder in the cache. If it is missing, one process fills it while any others wait.

    The folder is filled in its final place, because a conda environment cannot be moved. The marker file is
    written last. A folder without it comes from an interrupted download, and is deleted.
    """
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "payonce"
    folder = root / name
    marker = folder / ".complete"
    if marker.exists():
        return folder
    root.mkdir(parents=True, exist_ok=True)
    _console.print(f"Fetching {name} into {root}. This happens once.", soft_wrap=True)
    with (root / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            marker.touch()
    return folder


def postgres_bin() -> Path:
    return from_conda_forge("postgresql", POSTGRES_VERSION) / "bin"


def kafka_jars() -> Path:
    return cached(f"kafka-{KAFKA_VERSION}", _resolve_kafka) / "libs"


@cache
def java() -> Path:
    """Returns the user's own Java if it is new enough, and otherwise a downloaded one."""
    if found := shutil.which("java"):
        said = subprocess.run([found, "-version"], capture_output=True, text=True).stderr
        if (version := re.search(r'version "(\d+)', said)) and int(version[1]) >= OLDEST_JAVA:
            return Path(found)
    return from_conda_forge("openjdk", "21") / "lib/jvm/bin/java"


def from_conda_forge(package: str, major_version: str, *, alone: bool = False) -> Path:
    async def install(folder: Path) -> None:
        import rattler

        try:
            records = await rattler.solve(
                ["conda-forge"],
                [f"{package} {major_version}.*"],
                virtual_packages=rattler.VirtualPackage.detect(),
            )
            records = [record for record in records if not alone or record.name.normalized == package]
            await rattler.install(records, folder, execute_link_scripts=False, show_progress=True)
        except Exception as error:  # rattler's exceptions have no more specific base class
            raise Fatal(f"Could not fetch {package} from conda-forge. Check the network: {error}") from error

    return cached(f"{package}-{major_version}", lambda folder: asyncio.run(install(folder)))


def _resolve_kafka(folder: Path) -> None:
    (folder / "pom.xml").write_text(_POM)
    maven = shutil.which("mvn") or from_conda_forge("maven", "3", alone=True) / "bin/mvn"
    goal = ["dependency:copy-dependencies", "-DoutputDirectory=libs"]
    environment = {name: value for name, value in os.environ.items() if name != "JAVA_HOME"}
    environment["PATH"] = f"{java().parent}{os.pathsep}{environment.get('PATH', os.defpath)}"
    if java().is_relative_to(folder.parent):
        environment["MAVEN_OPTS"] = f"{_trust_store_option(folder)} {os.environ.get('MAVEN_OPTS', '')}"
    errors = []
    with (
        _console.status("Asking Maven for Kafka's jars") as status,
        subprocess.Popen(
            [maven, "--batch-mode", "--strict-checksums", *goal],
            cwd=folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as run,
    ):
        for line in run.stdout or ():
            if download := re.search(r"Downloading from .*/(\S+)", line):
                status.update(f"Downloading {download[1]}")
            elif not line.startswith(("[INFO]", "[WARNING]")):
                errors.append(line.strip())
    if run.returncode:
        raise Fatal(f"Maven could not fetch Kafka. Check the network: {' '.join(errors[:1])}")


def _trust_store_option(folder: Path) -> str:
    """Returns the option that makes Java trust the same certificate authorities as this machine.

    A downloaded Java has its own list of authorities, which does not include a company proxy's.
    """
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

    authorities = []
    for number, der in enumerate(ssl.create_default_context().get_ca_certs(binary_form=True)):
        # A few old root certificates break today's rules for serial numbers.
        with warnings.catch_warnings(action="ignore"), suppress(ValueError):
            authorities.append(pkcs12.PKCS12Certificate(x509.load_der_x509_certificate(der), b"%d" % number))
    if not authorities:
        return ""
    (folder / "trust.p12").write_bytes(pkcs12.serialize_java_truststore(authorities, NoEncryption()))
    return "-Djavax.net.ssl.trustStore=trust.p12"
