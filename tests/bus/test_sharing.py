from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.bus.kafka.sharing import Offer, share


def test_the_newer_of_two_claims_wins():
    offers = {"stale": Offer(["a"], ["a"], [], 3), "current": Offer(["a"], ["a"], [], 4)}
    assert share(offers) == {"stale": [], "current": ["a"]}


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from("abcdefg"), min_size=1, unique=True), min_size=1, max_size=5))
def test_each_partition_has_one_able_leader_and_a_second_round_moves_nothing(offered):
    shares = {}
    for count in range(1, len(offered) + 1):  # The members join one by one.
        members = {str(index): offer for index, offer in enumerate(offered[:count])}
        shares = share({name: Offer(offer, shares.get(name, []), [], 0) for name, offer in members.items()})

    assert sorted(name for led in shares.values() for name in led) == sorted(set().union(*offered))
    for member, led in shares.items():
        assert set(led) <= set(members[member])
        assert all(len(led) <= len(shares[other]) + 1 for other in members if set(led) & set(members[other]))
    assert share({name: Offer(offer, shares[name], [], 0) for name, offer in members.items()}) == shares
