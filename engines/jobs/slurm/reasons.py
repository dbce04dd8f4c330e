"""Slurm's reasons for keeping a job pending, in plain words."""

import re

_MEANINGS = {
    "Priority": "jobs of higher priority are ahead of it",
    "Resources": "it is next in the queue, and waits for free nodes",
    "DependencyNeverSatisfied": "what it depends on can no longer happen, so it will never start",
    "Dependency": "it starts when an earlier job has ended",
    "BeginTime": "its earliest start has not come yet",
    "JobHeldUser": "you have held it; scontrol release lets it start",
    "JobHeldAdmin": "an administrator has held it",
    "launch failed": "a node could not start it; scontrol release tries again",
    "ReqNodeNotAvail|Nodes required": "nodes are down or reserved; a shorter time limit may fit",
    "Reservation": "its reservation has not begun",
    "PartitionTimeLimit": "it asks for more time than the partition allows, so it will not start",
    "PartitionNodeLimit": "the partition does not allow, or now lacks, that many nodes",
    "PartitionConfig|BadConstraints": "the partition has no such nodes, so it will not start",
    "PartitionDown|PartitionInactive": "the partition is closed",
    r"(?:QOS|Assoc)\w*PerJob": "it asks for more than one job may have, so it will not start",
    "QOS|Assoc": "you or your account have reached a usage limit",
}


def explain(reason: str) -> str:
    meaning = next((said for name, said in _MEANINGS.items() if re.search(name, reason)), None)
    return f"{meaning} ({reason})" if meaning else reason
