from shardctl.durations.secrets import Secrets


def test_a_secret_that_is_set_or_changed_between_two_events_is_masked(monkeypatch):
    text = "first-Value-1 other-Value-2"
    assert Secrets.of_process().in_text(text) == text
    monkeypatch.setenv("DEPLOY_TOKEN", "first-Value-1")
    assert Secrets.of_process().in_text(text) == "*** other-Value-2"
    monkeypatch.setenv("DEPLOY_TOKEN", "other-Value-2")
    assert Secrets.of_process().in_text(text) == "first-Value-1 ***"


def test_the_word_after_a_secret_option_is_masked_once_it_is_no_path(tmp_path):
    path = tmp_path / "word"
    path.touch()
    arguments = ["--token", str(path)]
    assert Secrets({}, arguments).in_text(str(path)) == str(path)
    path.unlink()
    assert Secrets({}, arguments).in_text(str(path)) == "***"
