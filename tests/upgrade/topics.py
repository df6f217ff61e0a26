"""The topics, as an outside program writes and reads them."""

import json
from itertools import count

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition, murmur2

from tests.upgrade.api import new_id
from tests.upgrade.stacks import PARTITIONS


def produce(stack, topic, key, value):
    """Writes the bytes, and returns the record's origin as a dead letter would give it."""
    config = {"bootstrap.servers": stack.facts["kafkaBootstrap"], "partitioner": "murmur2_random"}
    producer, results = Producer(config), []
    producer.produce(topic, value, key, on_delivery=lambda *result: results.append(result))
    assert producer.flush(120) == 0
    [(error, message)] = results
    assert error is None, error
    return f"{topic}:{message.partition()}:{message.offset()}"


def dead_letters(stack):
    """Every record on `dead-letter`, by origin. The command would hide a second letter for one origin."""
    letters = {}
    for letter in read_topic(stack, "dead-letter"):
        origin = "{topic}:{partition}:{offset}".format(**letter["origin"])
        letters.setdefault(origin, []).append(letter)
    return letters


def read_topic(stack, topic):
    consumer = Consumer(
        {
            "bootstrap.servers": stack.facts["kafkaBootstrap"],
            "group.id": "upgrade-test",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 10,
        }
    )
    records = []
    try:
        unread = set(consumer.list_topics(topic, timeout=120).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unread])
        while unread:
            message = consumer.poll(120)
            assert message is not None, f"Kafka sent nothing from {topic}"
            if error := message.error():
                assert error.code() == KafkaError._PARTITION_EOF, error
                unread.discard(message.partition())
            else:
                records.append(json.loads(message.value()))
    finally:
        consumer.close()
    return records


def id_for_partition(partition):
    """A new payment id whose records all go to this partition."""
    candidates = (new_id() for _ in count())
    return next(one for one in candidates if murmur2(one.encode(), PARTITIONS) == partition)
