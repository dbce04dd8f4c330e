import pytest

from engines.masking import MASK, Masker

KEY = "0123456789abcdef0123456789abcdef01234567"


def later(secret):
    stored = Masker(
        [("WANDB_API_KEY", secret), ("HOME", "/home/a-long-enough-name")]
    ).fingerprints()
    assert not any(secret[:12] in each for each in stored)
    return Masker().knowing(stored)


@pytest.mark.parametrize("line", ["{}", "using {}.", "'{}'", "k={}&x", "\x1b[1m{}\x1b[0m", "é{}\r"])
def test_a_key_is_hidden_by_a_moetui_that_does_not_have_it(line):
    assert later(KEY)(f"a\n{line.format(KEY)}\nb") == f"a\n{line.format(MASK)}\nb"


def test_other_words_stay():
    text = f"commit {KEY[::-1]} in /home/a-long-enough-name"
    assert later(KEY)(text) == text


def test_a_password_that_could_be_guessed_leaves_no_digest():
    assert Masker([("DB_PASSWORD", "hunter2hunter2")]).fingerprints() == ()


def test_a_damaged_fingerprint_is_passed_over():
    assert Masker().knowing(["(", "9999:00", ""])("some text") == "some text"
