"""The local `dev` is found without flags, and never stands in for another cluster."""

import pytest

from evenhand.bus.discovery import announce, find_dev
from evenhand.cli import main


@pytest.fixture
def dev(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {
        "EVENHAND_BUS": f"sqlite:///{tmp_path}/log.db",
        "EVENHAND_DB": f"sqlite:///{tmp_path}/history.db",
        "EVENHAND_URL": "the local gateway",
    }
    with announce(tmp_path, variables):
        yield variables


def test_it_is_found_again_after_a_newer_one_has_stopped(dev, tmp_path_factory):
    with announce(tmp_path_factory.mktemp("newer"), {"EVENHAND_BUS": "newer"}):
        assert find_dev() == {"EVENHAND_BUS": "newer"}
    assert find_dev() == dev


@pytest.mark.parametrize(("flag", "variable"), [("--bus", "EVENHAND_BUS"), ("--db", "EVENHAND_DB")])
def test_rebuild_does_not_pair_it_with_another_cluster(dev, capsys, flag, variable):
    assert main(["rebuild", flag, "sqlite:///other.db"]) == 1
    assert "give both --bus and --db" in capsys.readouterr().err
    assert main(["rebuild", flag, dev[variable]]) == 1
    assert "history.db has no history tables" in capsys.readouterr().err


def test_it_is_not_used_while_another_gateway_is_named(dev, capsys, monkeypatch):
    monkeypatch.setenv("EVENHAND_URL", "another gateway")
    assert main(["token", "revoke", "ada"]) == 1
    assert "cannot go through the gateway of EVENHAND_URL. Give --db" in capsys.readouterr().err
    monkeypatch.setenv("EVENHAND_URL", dev["EVENHAND_URL"])
    assert main(["token", "revoke", "ada"]) == 1
    assert "history.db has no history tables" in capsys.readouterr().err
