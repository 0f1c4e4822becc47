"""What must hold after every step of every engine test."""

from collections import Counter

from evenhand.engine import State, check_invariants
from evenhand.engine.state import snapshot
from evenhand.model.messages import EventRecord, Reply
from evenhand.wire import avro
from tests.engine.own_rules.referee import OwnReferee
from tests.engine.referee import Referee


class Follower:
    """Folds the journal as a standby does, from its bytes, and has each decision judged as it is folded."""

    def __init__(self):
        self.state = State()
        self.referee = Referee(self.state)
        self.fact_count = 0
        self._sequences = Counter()

    def follow(self, engine, outcome):
        check_invariants(engine)
        self._check_messages(outcome)
        if engine.state.settings.own_rules != isinstance(self.referee, OwnReferee):
            self.referee = (OwnReferee if engine.state.settings.own_rules else Referee)(self.state)
        self.fact_count += len(outcome.facts)
        self.state.fold(outcome.time, [], outcome.sequences)
        self.referee.watch(avro.decode_facts(avro.encode_facts(outcome.facts)))
        dumped = snapshot.dump(engine.state)
        assert snapshot.dump(self.state) == dumped
        assert snapshot.dump(snapshot.load(dumped)) == dumped
        if not outcome.unfinished:
            self.referee.check_at_rest()

    def _check_messages(self, outcome):
        for message in outcome.messages:
            topic = {EventRecord: "events", Reply: "replies"}.get(type(message), "decisions")
            self._sequences[topic] += 1
            assert (message.sequence, message.timestamp_nano) == (self._sequences[topic], outcome.time)
        assert +Counter(outcome.sequences._asdict()) == self._sequences
