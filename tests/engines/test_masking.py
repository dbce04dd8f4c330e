import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engines.masking import MASK, Masker, hide_credentials, is_secret


@pytest.mark.parametrize(
    "name",
    "HF_TOKEN WANDB_API_KEY AWS_SECRET_ACCESS_KEY PGPASSWORD hf_token OPENAI_APIKEY GITHUB_PAT"
    " API_KEYS MYSQL_PWD DB_PASS wandb-key HUGGING_FACE_HUB_TOKEN SLACK_WEBHOOK_URL".split(),
)
def test_secret_names(name):
    assert is_secret(name)


@pytest.mark.parametrize(
    "name",
    "TOKENIZERS_PARALLELISM MAX_TOKENS PATH SSH_AUTH_SOCK HF_TOKEN_PATH MONKEY KEYBOARD"
    " moe-token-dispatcher-type moe-token-drop-policy tokenizer-model calculate-per-token-loss"
    " GIT_AUTHOR_NAME PWD OLDPWD TOKEN_BUDGET EOS_TOKEN pad-token-id pass_config".split(),
)
def test_ordinary_names(name):
    assert not is_secret(name)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("the value is s3cr3t-value.", f"the value is {MASK}."),
        ("export OTHER_TOKEN='a b'", f"export OTHER_TOKEN={MASK}"),
        ("export hf_token=abc", f"export hf_token={MASK}"),
        (
            "run --env A_KEY=abc --export=ALL,B_KEY=abc",
            f"run --env A_KEY={MASK} --export=ALL,B_KEY={MASK}",
        ),
        ('export A_KEY="${A_KEY:-abc}"', f"export A_KEY={MASK}"),
        ("{'A_KEY': 'abc'} wandb.api_key=abc", f"{{'A_KEY': {MASK}}} wandb.api_key={MASK}"),
        ("wandb login " + "f" * 40, f"wandb login {MASK}"),
        ("Authorization: Bearer " + "f" * 20, f"Authorization: Bearer {MASK}"),
        (
            f"https://{'f' * 20}@host db://u:p@ss@host/a@b",
            f"https://{MASK}@host db://u:{MASK}@host/a@b",
        ),
        (
            "NUM_TOKEN=4096 --sort-key loss ssh://git@host",
            "NUM_TOKEN=4096 --sort-key loss ssh://git@host",
        ),
        ("serve --api-key abc --port 1", f"serve --api-key {MASK} --port 1"),
        ("http://me:hunter2@proxy:80", f"http://me:{MASK}@proxy:80"),
        ("curl -u me:hunter2 -O x", f"curl -u me:{MASK} -O x"),
        ("curl -sSu 'me:a b' --user=me:'c d'", f"curl -sSu 'me:{MASK}' --user=me:{MASK}"),
        ("curl -ume:pw --proxy-user me:pw", f"curl -ume:{MASK} --proxy-user me:{MASK}"),
        ("curl \\\n  -u me:pw", f"curl \\\n  -u me:{MASK}"),
        ("Authorization: Basic " + "f" * 20, f"Authorization: Basic {MASK}"),
        *(
            (plain, plain)
            for plain in (
                "-u 1000:1000",
                "-u $(id -u):$(id -g)",
                'curl -u "me:$PW"',
                "date -u +%H:%M",
            )
        ),
        ("got hf_" + "a" * 30, f"got {MASK}"),
        ("set in a set-up line: from-setup", f"set in a set-up line: {MASK}"),
        ('export HF_TOKEN="${OTHER}"', 'export HF_TOKEN="${OTHER}"'),
        (
            "1 true --moe-token-dispatcher-type alltoall",
            "1 true --moe-token-dispatcher-type alltoall",
        ),
    ],
)
def test_masking(text, shown):
    variables = {"HF_TOKEN": "s3cr3t-value", "USE_AUTH": "1", "setup": "export A_KEY=from-setup"}
    assert Masker(variables.items())(text) == shown


WORDS = "TOKEN secret PASSWD passphrase CREDENTIALS apikey DB_PWD KEY PAT auth WEBHOOK loss".split()
PHRASES = st.one_of(
    st.tuples(
        st.sampled_from(["", "export ", "--", "--é-", "'", "A_", "a_"]),
        st.sampled_from(WORDS),
        st.sampled_from(["", "_2", "-é"]),
        st.sampled_from(["=", " ", "': ", '": ']),
    ).map("".join),
    st.sampled_from(
        "hf_|sk-|ghp_|github_pat_|glpat-|xoxb-|://|://me:|Bearer |wandb login |hooks.slack.com/"
        "|curl -u me:| -su 'me:| --user=me:|Authorization: Basic |\udcff".split("|")
    ),
)


@settings(max_examples=300)
@given(st.lists(st.tuples(PHRASES, st.sampled_from(["\n", " ", "@host "])), max_size=4))
def test_no_line_with_a_credential_is_passed_over(phrases):
    text = "".join(f"{phrase}{'v' * 20}{ending}" for phrase, ending in phrases)
    assert Masker()(text) == hide_credentials(text)
