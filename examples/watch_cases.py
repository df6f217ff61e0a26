"""Prints each case as it opens and closes, with nothing from Payonce.

Usage: python watch_cases.py BOOTSTRAP_SERVERS [TOPIC_PREFIX]
"""

import json
import sys

from confluent_kafka import Consumer

servers, prefix = sys.argv[1], "".join(sys.argv[2:3])
consumer = Consumer(
    {
        "bootstrap.servers": servers,
        "group.id": f"{prefix}watch-cases",
        "isolation.level": "read_committed",  # an aborted record never happened
        "auto.offset.reset": "earliest",
    }
)
consumer.subscribe([f"{prefix}escalated"])
versions = {}  # any record can come again; a real consumer keeps these with its own data
try:
    while True:
        if (message := consumer.poll(1)) is None:
            continue
        if message.error():
            print(message.error(), file=sys.stderr)
            continue
        case = json.loads(message.value())
        if case["version"] > versions.get(case["caseId"], 0):
            versions[case["caseId"]] = case["version"]
            if case["type"] in ("case.opened", "case.closed"):
                print(case["type"], case["paymentId"], case["reason"], case["paymentStatus"], flush=True)
except KeyboardInterrupt:
    consumer.close()
