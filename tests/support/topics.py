"""The topics as an outside program sees them, through none of Payonce's own Kafka code."""

import json
from contextlib import suppress

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition


def produce(settings, topic, *values, key=None, timestamp=0):
    """Bytes go as they are. Anything else goes as JSON, keyed by its `paymentId` unless `key` is given."""
    producer = Producer(settings.kafka.client_config() | {"partitioner": "murmur2_random"})
    errors = []
    for value in values:
        producer.produce(
            settings.kafka.prefix + topic,
            value if isinstance(value, bytes) else json.dumps(value),
            key or (value.get("paymentId") if isinstance(value, dict) else None),
            timestamp=timestamp,  # 0 means now
            on_delivery=lambda error, _: error and errors.append(error),
        )
    assert producer.flush(60) == 0
    assert not errors


def read_topic(settings, topic, *, group="tests", **matching):
    """The JSON records committed so far that have these fields, in order within each partition."""
    name = settings.kafka.prefix + topic
    options = {
        "group.id": settings.kafka.prefix + group,
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "fetch.wait.max.ms": 10,
    }
    consumer = Consumer(settings.kafka.client_config() | options)
    try:
        unread = set(consumer.list_topics(name, timeout=30).topics[name].partitions)
        if not unread:
            raise LookupError(f"There is no topic {name}")
        consumer.assign([TopicPartition(name, partition, OFFSET_BEGINNING) for partition in unread])
        records = []
        while unread:
            if (message := consumer.poll(30)) is None:
                raise TimeoutError(f"Kafka sent nothing from {name}")
            if not message.error():
                with suppress(ValueError):  # another test's stray bytes
                    records.append(json.loads(message.value()))
            elif message.error().code() == KafkaError._PARTITION_EOF:
                unread.discard(message.partition())
            else:
                raise KafkaException(message.error())
    finally:
        consumer.close()
    return [record for record in records if matching.items() <= record.items()]
