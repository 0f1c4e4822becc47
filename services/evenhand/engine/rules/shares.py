"""Shares of the cluster, and past usage that halves with time."""

from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import LANE
from evenhand.model.facts import PastUsage


def of_cluster(state: State, packed: int) -> float:
    """The largest share that the amounts are of the cluster's capacity, over the types that it has."""
    share, capacity = 0.0, state.capacity
    for _, shift in state.lanes.by_name:
        if (amount := packed >> shift & LANE) and (whole := capacity >> shift & LANE):
            share = max(share, amount / whole)
    return share


def past_usage(account: PastUsage | None, time: int) -> float:
    """The mean share of the cluster that was held until then, with each moment weighted less the longer ago it is."""
    if account is None:
        return 0.0
    remains: float = 0.5 ** (max(time - account.time, 0) / account.half_life)
    return account.share + (account.average - account.share) * remains
