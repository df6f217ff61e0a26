"""A real Apache Kafka cluster on loopback, run from its jars."""

import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from string import Template

from payonce.local import downloads
from payonce.local.child import Child, Store, wait_until_ready
from payonce.local.folder import HOST, Folder
from payonce.runtime.errors import Fatal

Properties = Mapping[str, str] | Callable[[int], Mapping[str, str]]  # or a function of the node's id

# The broker shares a couple of cores with everything else. There, the optimising compiler and a concurrent
# garbage collector would cost more than they save.
_JVM_FLAGS = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xms256m", "-Xmx1g"]

_LOGGING = """\
appender.out.type=Console
appender.out.name=out
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=%d %p %m (%c{1})%n
rootLogger=WARN,out
logger.server.name=kafka.server.KafkaRaftServer
logger.server.level=INFO
"""


class Kafka(Store):
    """A cluster of one or three nodes, named `kafka`, `kafka-2` and `kafka-3`.

    Each node is both a broker and a controller. `properties` override the defaults, and `$port` and
    `$controller_port` in them are filled in for each node. `format_arguments` are passed to Kafka's storage
    tool, for example `--add-scram`.
    """

    def __init__(
        self,
        folder: Folder,
        *,
        nodes: int = 1,
        properties: Properties | None = None,
        format_arguments: Sequence[str] = (),
    ) -> None:
        self._folder = folder
        self._properties = properties or {}
        self._format_arguments = format_arguments
        self._names = ["kafka", *(f"kafka-{number}" for number in range(2, nodes + 1))]
        self._logging = folder.path / "kafka" / "log4j2.properties"
        self._java: list[str | Path] = [
            downloads.java(),
            *_JVM_FLAGS,
            f"-Dlog4j2.configurationFile={self._logging.as_uri()}",
            *("-cp", downloads.kafka_jars() / "*"),
        ]
        self.ports = [folder.port(name) for name in self._names]
        self.bootstrap = ",".join(f"{HOST}:{port}" for port in self.ports)
        self.nodes = [self._node(name) for name in self._names]  # a node's id is its index plus one

    def start(self, *, wait: bool = True) -> None:
        for node_id, node in enumerate(self.nodes, start=1):
            if node.pid is None:
                self._prepare(node_id, node.name)
        for node in self.nodes:
            node.start(wait=False)
        if wait:
            wait_until_ready(self.nodes)

    def stop(self) -> None:
        # In a clean stop, a node needs the quorum to hand over its partitions. The last of three nodes would
        # wait for a quorum that is gone, so we kill a larger cluster.
        if len(self.nodes) == 1:
            self.nodes[0].stop()
        self.kill()

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()

    def _node(self, name: str) -> Child:
        node: Child = Child(
            name,
            [*self._java, "kafka.Kafka", self._folder.path / name / "server.properties"],
            log=self._folder.log(name),
            is_ready=lambda: "Kafka Server started" in node.output(),
        )
        return node

    def _prepare(self, node_id: int, name: str) -> None:
        home = self._folder.path / name
        home.mkdir(mode=0o700, exist_ok=True)
        self._logging.write_text(_LOGGING)
        ports = {"port": self._folder.port(name), "controller_port": self._folder.port(f"{name}-controller")}
        given = self._properties(node_id) if callable(self._properties) else self._properties
        properties = {**self._defaults(), "node.id": node_id, "log.dirs": home / "data", **given}
        lines = [
            f"{key}={Template(str(value)).safe_substitute(ports)}\n" for key, value in properties.items()
        ]
        # Java reads a properties file as Latin-1 with escapes.
        (home / "server.properties").write_bytes("".join(lines).encode("raw_unicode_escape"))
        if not (home / "data" / "meta.properties").exists():
            self._format(home)

    def _format(self, home: Path) -> None:
        cluster_id = self._folder.secret("kafka-cluster-id")[:21] + "A"  # 16 bytes in base64
        command = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}", *self._format_arguments]
        run = subprocess.run(
            [*self._java, *command, "--config", home / "server.properties"], capture_output=True, text=True
        )
        if run.returncode:
            raise Fatal(f"Kafka could not format {home}: {run.stderr.strip() or run.stdout.strip()}")

    def _defaults(self) -> dict[str, object]:
        copies = len(self._names)
        majority = copies // 2 + 1
        voters = (
            f"{node_id}@{HOST}:{self._folder.port(f'{name}-controller')}"
            for node_id, name in enumerate(self._names, start=1)
        )
        return {
            "process.roles": "broker,controller",
            "controller.quorum.voters": ",".join(voters),
            "listeners": f"PLAINTEXT://{HOST}:$port,CONTROLLER://{HOST}:$controller_port",
            "advertised.listeners": f"PLAINTEXT://{HOST}:$port",
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAINTEXT",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "auto.create.topics.enable": "false",
            "log.retention.ms": -1,
            "default.replication.factor": copies,
            "min.insync.replicas": majority,
            "offsets.topic.replication.factor": copies,
            "offsets.topic.num.partitions": copies,
            "transaction.state.log.replication.factor": copies,
            "transaction.state.log.num.partitions": copies,
            "transaction.state.log.min.isr": majority,
            "share.coordinator.state.topic.replication.factor": copies,
            "share.coordinator.state.topic.min.isr": majority,
            # A dead producer's open transaction blocks every reader until Kafka aborts it.
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            # A killed node can register again only when its old session has run out.
            "broker.session.timeout.ms": 6000,
            "broker.heartbeat.interval.ms": 1000,
            # An idle controller syncs a write to disk at this interval. The default, twice a second, keeps an
            # idle broker busy.
            "metadata.max.idle.interval.ms": 10_000,
            "num.network.threads": 2,
            "num.io.threads": 4,
            "log.cleaner.dedupe.buffer.size": 8 * 2**20,
        }
