"""Variants of the benchmarks' workloads."""

import json


def with_option(lines, name, value, requeue=0):
    first, *rest = lines
    config = json.loads(first["config"])
    config["partitions"][0]["queues"][0]["properties"] = {name: value}
    rest = [line | {"requeue": requeue} if requeue and line["kind"] == "Ask" else line for line in rest]
    return [first | {"config": json.dumps(config)}, *rest]
