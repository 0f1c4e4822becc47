"""What holds for every question: names, windows, and the way over HTTP."""

import time

import msgspec
import pytest

from evenhand.audit import Audit
from evenhand.audit import questions as q
from evenhand.model.errors import EvenhandError, Refused
from evenhand.model.quantities import SECOND, Resource
from evenhand.present import flat
from evenhand.present.times import MOMENT_MAX
from tests.audit.scripts import app, ask, node, takeover


def one_of_each(run, **window):
    victim = run.rows(q.Preemptions())[0]
    names = {"key": victim.allocation_key, "queue": victim.queue, "node": victim.node_id, "app": victim.application_id}
    names["text"] = "app1"
    for kind in q.ROUTES:
        fields = msgspec.structs.fields(kind)
        given = {field.name: names[field.name] for field in fields if field.required}
        yield kind(**given, **{field.name: window[field.name] for field in fields if field.name in window})


def test_every_question_and_answer_survives_the_way_over_http(busy):
    for question in one_of_each(busy, at=250 * SECOND + 1, since=5, limit=7, newest_first=True):
        kind, answer = type(question), busy.answer(question)
        remote = msgspec.json.encode(
            busy.answer(q.from_parameters(kind, q.to_parameters(question))), enc_hook=Resource.json
        )
        decoded = msgspec.json.decode(
            remote, type=q.answer_type(kind), dec_hook=lambda _, written: Resource.parse(written)
        )
        if kind is not q.Lag:
            assert msgspec.structs.replace(decoded, freshness=answer.freshness) == answer
        for row in getattr(answer, "rows", ()):
            assert len(flat.cells(row)) == len(flat.columns(type(row), getattr(row, "group", ())))


@pytest.mark.parametrize(
    "window",
    [{"since": MOMENT_MAX}, {"until": -MOMENT_MAX}, {"since": -MOMENT_MAX, "until": -MOMENT_MAX}],
)
def test_a_window_outside_history_is_empty(busy, window):
    for question in one_of_each(busy, **window):
        if hasattr(question, "until"):
            assert busy.rows(question) == []


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        (q.Events(since="yesterday-ish"), "is not a time"),
        (q.Events(since=2, until=1), "before it begins"),
        (q.Queues(at=-1), "history begins at 1970-01-01T00:00:00Z"),
        (q.Queues(at=2**70), "between the years"),
        (q.Events(limit=0), "limit"),
        (q.Events(detail="ALLOC"), "detail"),
        (q.Why("a\0b"), "key"),
        (q.Why("\ud800"), "bad why query"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(busy, question, cause):
    with pytest.raises(Refused, match=cause) as refusal:
        busy.answer(question)
    assert refusal.value.code == "invalid"


@pytest.mark.parametrize(
    ("question", "text"),
    [
        (q.Why("nwe"), "no allocation key 'nwe'; did you mean 'new'?"),
        (q.Events(app="Borower"), "no application 'Borower'; did you mean 'borrower'?"),
        (q.QueueHistory(queue="rot.b"), "no queue 'rot.b'; did you mean 'root.b'?"),
        (q.Asks(node="n11"), "no node 'n11'; did you mean 'n1'?"),
        (q.Usage(user="alise"), "no user 'alise'; did you mean 'alice'?"),
        (q.Preemptions(app="%"), "no application '%'"),
    ],
)
def test_an_unknown_name_is_an_error_that_suggests_near_ones(history, question, text):
    with pytest.raises(Refused) as refusal:
        history.play(takeover()).answer(question)
    said, _, lag = str(refusal.value).partition(" (history lags the log by up to ")
    assert (refusal.value.code, said) == ("unknown", f"history has {text}")
    assert lag  # This history ends in 1970.


def test_a_near_name_is_found_among_many(history):
    run = history.play([app("x"), *(ask("x", f"job-{number:04}-train", 1) for number in range(1000))])
    for slip in ("job-0123-trian", "jb-0123-train"):
        with pytest.raises(Refused, match="did you mean 'job-0123-train'"):
            run.answer(q.Why(slip))


def test_names_that_mean_something_to_sql_are_only_names(history):
    names = ["it's", "100%", "10_%", 'a"; --', "back\\slash", ":name", "%(x)s", "日本"]
    script = [
        node("n1", 64),
        *(command for name in names for command in (app(name, tags={name: name}), ask(name, name, 1))),
    ]
    run = history.play(script)
    for name in names:
        assert {event.reference_id for event in run.rows(q.Events(app=name, key=name))} == {name}
        assert [row.group for row in run.rows(q.Usage(by=f"tag:{name}", app=name))] == [{f"tag:{name}": name}]


def test_a_moment_beyond_history_is_answered_as_of_its_end_and_says_so(history):
    before = time.time()
    page = history.play(takeover(), recorded=2).answer(q.Asks(at="now"))
    assert page.until_nano == page.freshness.as_of_nano <= 10 * SECOND
    assert before - 11 < page.freshness.lag <= time.time()


def test_an_unknown_partition_is_an_error(busy):
    with Audit(busy.url, "other") as audit, pytest.raises(Refused, match="nothing of the partition 'other'"):
        audit.answer(q.Lag())


def test_a_database_without_tables_is_an_error_and_is_not_created(tmp_path):
    with Audit(f"sqlite:///{tmp_path}/none.db") as audit, pytest.raises(EvenhandError, match="evenhand migrate"):
        audit.answer(q.Lag())
    assert list(tmp_path.iterdir()) == []
