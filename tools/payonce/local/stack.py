"""The whole of Payonce on one machine, for `payonce up`, the demo, the drill, benchmarks and tests."""

import fcntl
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import httpx

from payonce.local import seed
from payonce.local.child import Child, stop_together
from payonce.local.environment import applied, process_environment, role_passwords, shared_environment
from payonce.local.folder import HOST, Folder
from payonce.local.kafka import Kafka, Properties
from payonce.local.postgres import Postgres
from payonce.local.processes import PROCESSES, ROLES
from payonce.local.supervisor import Supervisor
from payonce.providers.registry import callback_readers
from payonce.runtime.errors import Fatal
from payonce.runtime.migrations import migrate
from payonce.runtime.settings import Settings, load

SIMULATOR = "simulator"
_READY_FILES = ("stack.json", "environment.json")


class Stack(Supervisor):
    """A context manager. Its children are `kafka`, `postgres`, `simulator`, `ingest`, `ingest-2` and so on.

    `environment` overrides the stack's own settings. If it names a Kafka or a Postgres, the stack uses that
    one and does not start its own. The caller's PAYONCE_* variables are not inherited, because they could
    point a drill at a real bank.
    `configure(name, environment)` may change one process's environment before its first start.
    With `check_topics=False`, the stack starts even if its topics are lost, so that they can be rebuilt.
    """

    merchant_id = seed.MERCHANT
    wallet_id = seed.WALLET
    merchant_key: str
    operator_keys: list[str]
    environment: dict[str, str]  # with the owner's database URL
    settings: Settings

    def __init__(
        self,
        path: Path,
        *,
        processes: Iterable[str] = PROCESSES,
        copies: int | Mapping[str, int] = 1,
        environment: Mapping[str, str] = {},
        configure: Callable[[str, dict[str, str]], None] = lambda name, environment: None,
        brokers: int = 1,
        kafka_properties: Properties | None = None,
        check_topics: bool = True,
        report: Callable[[str], None] = lambda line: None,
    ) -> None:
        super().__init__(report)
        self.folder = Folder(path)
        self.kafka: Kafka | None = None
        self.postgres: Postgres | None = None
        self.copies = {
            process: copy_names(process, copies if isinstance(copies, int) else copies.get(process, 1))
            for process in processes
        }
        self._given = dict(environment)
        self._configure = configure
        self._brokers = brokers
        self._check_topics = check_topics
        self._kafka_properties = kafka_properties
        self._resources = ExitStack()

    def url(self, name: str) -> str:
        return f"http://{HOST}:{self.folder.port(name)}"

    def __enter__(self) -> Self:
        self._claim_folder()
        try:
            self._prepare()
            self._start()
        except BaseException:
            self.close(gently=False)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self, *, gently: bool = True) -> None:
        with self._resources:
            self._stop_watching()
            try:
                if gently:
                    self._stop_in_order()
            finally:
                if self.postgres:
                    self.postgres.drop_replica()
                for child in reversed(self.children.values()):
                    child.kill()

    def _stop_in_order(self) -> None:
        self._report("Stopping.")
        stop_together([self.children[name] for names in self.copies.values() for name in names])
        self.stop(SIMULATOR)
        for store in (self.postgres, self.kafka):
            if store:
                store.stop()

    def _claim_folder(self) -> None:
        lock = self._resources.enter_context((self.folder.path / "lock").open("w"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            raise Fatal(f"A stack is already running in {self.folder.path}. Stop it, or use --dir.") from None
        # Other programs wait for these files. A stack that was killed leaves them behind, so remove them now.
        for name in _READY_FILES:
            (self.folder.path / name).unlink(missing_ok=True)
            self._resources.callback((self.folder.path / name).unlink, missing_ok=True)

    def _prepare(self) -> None:
        """Chooses every address and checks the settings, before anything starts."""
        self.ingest_url, self.recovery_url, self.ledger_url, self.simulator_url = map(
            self.url, ("ingest", "recovery", "ledger", SIMULATOR)
        )
        self.console_url = self.url("console")
        own = {"PAYONCE_PUBLIC_URL": self.ingest_url, "PAYONCE_CONSOLE_URL": self.console_url}
        if "PAYONCE_KAFKA__BOOTSTRAP_SERVERS" not in self._given:
            self.kafka = Kafka(self.folder, nodes=self._brokers, properties=self._kafka_properties)
            self.children |= {node.name: node for node in self.kafka.nodes}
            own["PAYONCE_KAFKA__BOOTSTRAP_SERVERS"] = self.kafka.bootstrap
        if "PAYONCE_DATABASE_URL" not in self._given:
            self.postgres = Postgres(self.folder)
            self.children["postgres"] = self.postgres.server
            own["PAYONCE_DATABASE_URL"] = self.postgres.url
            # Set passwords only on our own server. On the user's, a new one could lock a deployment out.
            own |= {f"PAYONCE_ROLE_PASSWORDS__{role.upper()}": self.folder.secret(role) for role in ROLES}
        self.environment = shared_environment(
            own, self._given, self.simulator_url, self.folder.secret(SIMULATOR)
        )
        with applied(self.environment):
            self.settings = load(Settings)
            if "ingest" in self.copies:
                callback_readers()  # raises Fatal for a mistake that would otherwise stop ingest later
        self.database_url = self.environment["PAYONCE_DATABASE_URL"]
        self.kafka_bootstrap = self.settings.kafka.bootstrap_servers

        self._probe = self._resources.enter_context(httpx.Client(timeout=2, trust_env=False))
        data = self.folder.path / SIMULATOR
        data.mkdir(mode=0o700, exist_ok=True)
        port = str(self.folder.port(SIMULATOR))
        self._add(SIMULATOR, None, "payonce.local.simulators", "--port", port, "--dir", str(data))
        for process, names in self.copies.items():
            for name in names:
                self._add(name, process, "payonce.cli", "run", process)

    def _add(self, name: str, process: str | None, *command: str) -> None:
        def is_ready() -> bool:
            try:
                return self._probe.get(f"{self.url(name)}/readyz").is_success
            except httpx.TransportError:
                return False

        program = PROCESSES[process] if process else None
        environment = process_environment(self.environment, program, self.folder.port(name))
        self._configure(name, environment)
        self.children[name] = Child(
            name,
            [sys.executable, "-P", "-m", *command],
            log=self.folder.log(name),
            is_ready=is_ready,
            environment=environment,
        )

    def _start(self) -> None:
        self._report(f"Starting a stack in {self.folder.path}")
        self.start(SIMULATOR, wait=False)
        if self.kafka:
            self.kafka.start(wait=False)
        if self.postgres:
            self.postgres.start()
        if self.kafka:
            self.kafka.start()
        with applied(self.environment):
            migrate(self.settings, passwords=role_passwords(self.environment), topics=self._check_topics)
        seeded = seed.Seed(self.folder, self.database_url)
        self.merchant_key, self.operator_keys = seeded.merchant_key, seeded.operator_keys
        self.start(*self.children)
        if "ledger" in self.copies:
            seeded.open_wallets(self.ledger_url)
        self.folder.write("environment.json", self.command_environment())
        self._write_description()
        self._watch(on_change=self._write_description)

    def command_environment(self) -> dict[str, str]:
        """The settings that a `payonce` command needs to reach this stack."""
        return self.environment | {
            "PAYONCE_INGEST_URL": self.ingest_url,
            "PAYONCE_RECOVERY_URL": self.recovery_url,
            "PAYONCE_LEDGER_URL": self.ledger_url,
            "PAYONCE_MERCHANT_KEY": self.merchant_key,
            "PAYONCE_OPERATOR_KEY": self.operator_keys[0],
        }

    def _write_description(self) -> None:
        self.folder.write(
            "stack.json",
            {
                "ingestUrl": self.ingest_url,
                "recoveryUrl": self.recovery_url,
                "consoleUrl": self.console_url,
                "ledgerUrl": self.ledger_url,
                "simulatorUrl": self.simulator_url,
                "kafkaBootstrap": self.kafka_bootstrap,
                "databaseUrl": self.database_url,
                "postgresBin": str(self.postgres.bin) if self.postgres else None,
                "merchantId": self.merchant_id,
                "merchantKey": self.merchant_key,
                "operatorKeys": self.operator_keys,
                "pids": self.pids,
            },
        )


def copy_names(process: str, count: int) -> list[str]:
    return [process if number == 1 else f"{process}-{number}" for number in range(1, count + 1)]


@contextmanager
def throwaway(**options: Any) -> Iterator[Stack]:
    """A stack in a temporary folder, killed and deleted at the end. After an error its logs are kept."""
    stack = Stack(Path(tempfile.mkdtemp(prefix="payonce-")), **options)
    keep_logs = False
    try:
        yield stack.__enter__()
    except Exception:
        keep_logs = True
        raise
    finally:
        stack.close(gently=False)
        stack.folder.delete(keep_logs=keep_logs)
