"""`penstock pull` against a mock hub."""

import hashlib
import json
import random
import resource
import signal
import subprocess
import time
from email.utils import formatdate
from pathlib import Path

import pytest
from mock_hub import REPO, MockHub, describe

pytestmark = pytest.mark.sanitized

NAME = "m-Q4_K_M.gguf"
DATA = random.Random(0).randbytes(100_000)
BLOB = hashlib.sha256(DATA).hexdigest()
SHARDS = {f"Q8_0/é #?%41-0000{i}-of-00002.gguf": bytes([i]) * 50 for i in (1, 2)}
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 128,
    "rms_norm_eps": 1e-5,
    "vocab_size": 300,
}
WEIGHT_MAP = {"x": "a.safetensors", "y": "b.safetensors", "z": "a.safetensors"}
CHECKPOINT = {
    "config.json": json.dumps(CONFIG).encode(),
    "tokenizer.json": b"{}",
    "tokenizer_config.json": b"{ }",
    "chat_template.jinja": b"",
    "model.safetensors.index.json": json.dumps({"weight_map": WEIGHT_MAP}).encode(),
    "a.safetensors": b"first",
    "b.safetensors": b"second",
}


@pytest.fixture
def hub():
    with MockHub({"README.md": b"hi", "mmproj-Q4_K_M.gguf": b"no", **SHARDS, NAME: DATA}) as server:
        yield server


@pytest.fixture
def env(hub):
    return {"HF_ENDPOINT": hub.url + "/", "no_proxy": "*"}


@pytest.fixture
def folder(penstock):
    return penstock.home / ".cache/huggingface/hub/models--owner--repo"


@pytest.fixture
def pull(penstock, env):
    """Gives the printed path; with `fails`, expects those words in a refusal instead."""

    def run(name=REPO, *flags, fails=None, says="", **variables):
        done = penstock("pull", name, *flags, env=env | variables)
        assert done.returncode == (1 if fails else 0), done.stderr
        assert (fails or says) in done.stderr
        assert bool(done.stdout) != bool(fails)
        return Path(done.stdout.removesuffix("\n"))

    return run


def rest(first=0, data=DATA):
    """The Range header that asks for a small file from there on."""
    return f"bytes={first}-{len(data) - 1}"


def drop(handler):
    handler.send_file(cut=30_000)


def stall(handler):
    drop(handler)
    handler.server.stalled.set()
    handler.server.released.wait(60)


def ignore_range(handler):
    handler.reply(200, handler.data)


def redirect(to):
    return lambda handler: handler.reply(302, b"moved", {"Location": to or handler.path})


def test_the_cache_has_the_standard_layout(pull, hub, folder):
    path = pull()
    assert path == folder / "snapshots" / hub.commit / NAME
    assert path.readlink() == Path("../../blobs", BLOB)
    assert path.read_bytes() == DATA
    assert (folder / "refs/main").read_text() == hub.commit
    tree = json.loads((folder / f"trees/{hub.commit}.json").read_text())
    assert tree["files"].keys() == hub.files.keys()
    assert tree["files"][NAME]["lfs_sha256"] == BLOB
    assert pull(f"https://huggingface.co/{REPO}/blob/main/{NAME}") == path
    assert hub.downloads == [(NAME, rest())]


def test_shards_with_awkward_names_arrive_and_all_are_needed(pull, hub, folder):
    first, second = (folder / "snapshots" / hub.commit / name for name in SHARDS)
    assert pull(REPO + ":q8_0") == first
    assert [first.read_bytes(), second.read_bytes()] == list(SHARDS.values())
    assert pull(REPO, "-hff", list(SHARDS)[1], "--offline") == first
    second.resolve().write_bytes(b"short")
    pull(REPO + ":q8_0", "--offline", fails="00002-of-00002")
    pull(REPO + ":q8_0")
    assert second.read_bytes() == list(SHARDS.values())[1]


def test_a_missing_quant_is_explained(pull, hub):
    pull(REPO + ":Q4_K", fails="it has Q8_0, Q4_K_M")
    del hub.files[NAME]
    assert pull(says="has no Q4_K_M").parent.name == "Q8_0"


def test_a_checkpoint_is_fetched_by_its_index(pull, hub):
    hub.files = CHECKPOINT | {"consolidated.safetensors": b"no", "onnx/config.json": b"no"}
    path = pull()
    assert {file.name: file.read_bytes() for file in path.iterdir()} == CHECKPOINT
    assert pull(REPO, "--offline") == path
    for name in CHECKPOINT:
        (path / name).unlink()
        pull(REPO, "--offline", fails=name)
        pull()
    assert len(hub.downloads) == len(CHECKPOINT) - 1  # each once, and the empty file never


def test_an_unsupported_checkpoint_is_refused_before_its_weights(pull, hub):
    config = {"architectures": ["BertModel"], "model_type": "bert"}
    hub.files = CHECKPOINT | {"config.json": json.dumps(config).encode()}
    pull(fails="bert")
    assert hub.downloads == [("config.json", rest(0, hub.files["config.json"]))]


def test_a_snapshot_without_a_stored_listing_is_found(pull, hub, folder):
    snapshot = folder / "snapshots" / hub.commit
    (snapshot / "Q8_0").mkdir(parents=True)
    for name, data in SHARDS.items():
        pull(REPO + ":Q8_0", HF_HUB_OFFLINE="True", fails="without HF_HUB_OFFLINE")
        (snapshot / name).write_bytes(data)
    assert pull(REPO + ":Q8_0", HF_HUB_OFFLINE="True") == snapshot / next(iter(SHARDS))
    assert hub.tokens == []


def test_a_cached_model_starts_without_a_request(penstock, pull, hub, env, make_model):
    hub.files = {NAME: make_model().read_bytes()}
    first = penstock("tokenize", "-m", REPO, "-p", "hi", env=env)
    assert first.returncode == 0, first.stderr
    hub.tokens.clear()
    assert penstock("tokenize", "-hf", REPO, "-p", "hi", env=env).stdout == first.stdout
    assert hub.tokens == []


def test_an_update_loses_nothing(pull, hub):
    old, other_quant = pull(), pull(REPO + ":Q8_0")
    hub.commit, hub.files[NAME] = "b" * 40, b"newer"
    hub.faults = [lambda handler: handler.reply(404)]
    pull(fails="404")
    assert pull(REPO, "--offline") == old
    assert pull().read_bytes() == b"newer"
    assert pull(REPO, "--offline").read_bytes() == b"newer"
    assert pull(REPO + ":Q8_0", "--offline", says="cached commit aaaaaaa") == other_quant


def test_with_the_network_down_the_cache_serves(pull, hub):
    path = pull()
    hub.answer = lambda handler: None
    assert pull(says="may be out of date") == path
    pull(REPO + ":Q8_0", fails="check the network")


@pytest.mark.parametrize(
    ("faults", "firsts"),
    [
        ([drop, drop], [30_000, 60_000]),
        ([drop, ignore_range], [30_000]),
        ([stall], [30_000]),
        ([lambda handler: handler.reply(503, b"busy")], [0]),
    ],
)
def test_a_broken_transfer_is_resumed(pull, hub, faults, firsts):
    hub.faults = list(faults)
    timeout = "1" if stall in faults else None
    assert pull(says="trying again", HF_HUB_DOWNLOAD_TIMEOUT=timeout).read_bytes() == DATA
    assert [span for _, span in hub.downloads[1:]] == [rest(n) for n in firsts]


def test_retries_end_and_keep_the_partial_file(pull, hub, folder):
    hub.faults = [lambda handler: handler.reply(200, DATA, cut=30_000)] * 100
    pull(fails="again to resume")
    assert len(hub.downloads) == 5
    assert (folder / f"blobs/{BLOB}.incomplete").read_bytes() == DATA[:30_000]


@pytest.mark.parametrize(
    ("kept", "spans"),
    [
        (DATA[:10], [rest(10)]),
        (DATA, []),
        (DATA + b"more", []),
        (b"wrong", [rest(5), rest()]),
        (bytes(200_000), [rest()]),
    ],
    ids=["part", "whole", "too long", "corrupt", "too long and corrupt"],
)
def test_an_earlier_partial_file_is_checked(pull, hub, folder, kept, spans):
    (folder / "blobs").mkdir(parents=True)
    (folder / f"blobs/{BLOB}.incomplete").write_bytes(kept)
    assert pull().read_bytes() == DATA
    assert [span for _, span in hub.downloads] == spans


@pytest.mark.parametrize("files", [{NAME: DATA}, CHECKPOINT], ids=["sha256", "git"])
def test_wrong_contents_never_get_a_name(pull, hub, folder, files):
    hub.files = files
    hub.faults = [lambda handler: handler.reply(200, handler.data[::-1])]
    pull(fails="wrong checksum")
    hub.faults = [lambda handler: handler.reply(200, b"<!DOCTYPE html>")]
    pull(fails="login page")
    assert not any(blob.stat().st_size for blob in (folder / "blobs").iterdir())
    pull(REPO, "--offline", fails="not in the cache")


def test_a_failed_write_is_reported_and_resumed(penstock, pull, hub, env):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    done = penstock("pull", REPO, env=env, preexec_fn=limit)
    assert done.returncode == 1 and "cannot write" in done.stderr
    assert pull().read_bytes() == DATA
    assert hub.downloads[-1] == (NAME, rest(50_000))


def test_a_second_pull_waits_and_takes_over_after_ctrl_c(penstock, hub, env, folder):
    def start():
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = penstock.command("pull", REPO)
        return subprocess.Popen(command, env=penstock.environment(env), **pipes)

    hub.faults = [stall]
    with start() as first:
        assert hub.stalled.wait(60)
        while (folder / f"blobs/{BLOB}.incomplete").stat().st_size < 30_000:
            assert first.poll() is None
            time.sleep(0.01)
        with start() as second:
            assert any("waiting for another download" in line for line in second.stderr)
            first.send_signal(signal.SIGINT)
            assert first.wait(60) == 130
            assert Path(second.communicate(timeout=60)[0].strip()).read_bytes() == DATA
    assert hub.downloads == [(NAME, rest()), (NAME, rest(30_000))]


def test_the_token_stays_with_the_hub(pull, hub):
    with MockHub(hub.files) as storage:
        hub.faults = [redirect(None), redirect(f"{storage.url}/{REPO}/resolve/{hub.commit}/{NAME}")]
        storage.faults = [redirect(None)]
        assert pull(HF_TOKEN="hf_made_up").read_bytes() == DATA
    assert set(hub.tokens) == {"Bearer hf_made_up"}
    assert storage.tokens == [None, None]


def test_the_token_file_is_read_as_editors_save_it(pull, hub, tmp_path):
    for text in (b"hf_x", b"hf_x\n", b"\xef\xbb\xbfhf_x \r\n"):
        (tmp_path / "token").write_bytes(text)
        pull(HF_HOME=tmp_path, HF_TOKEN="")
    assert set(hub.tokens) == {"Bearer hf_x"}
    pull(HF_TOKEN="hf_x\r\nX-Other: 1", fails="HF_TOKEN must hold")


def test_the_cache_folder_follows_the_environment(pull, penstock):
    variables = {}
    for name, below in [
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HF_HOME", "hub"),
        ("HUGGINGFACE_HUB_CACHE", ""),
        ("HF_HUB_CACHE", ""),
    ]:
        variables[name] = f"~/{name}"
        assert pull(**variables).parents[3] == penstock.home / name / below


@pytest.mark.parametrize(
    ("code", "headers", "token", "words"),
    [
        (401, {}, None, "check the spelling, or set HF_TOKEN"),
        (401, {}, "hf_x", "token was not accepted"),
        (403, {"X-Error-Code": "GatedRepo"}, "hf_x", "accept its terms"),
        (403, {}, None, "forbidden"),
        (404, {}, None, "check the spelling"),
        (429, {}, None, "wait a few minutes"),
        (200, {}, None, "not JSON"),
        (302, {"Location": "/again"}, None, "without end"),
        (302, {"Location": "file:///no/such/file"}, None, "away from HTTPS"),
    ],
)
def test_a_refusal_gives_the_way_out(pull, hub, code, headers, token, words):
    hub.answer = lambda handler: handler.reply(code, b"<html>", headers)
    pull(fails=words, HF_TOKEN=token)


@pytest.mark.parametrize(
    ("lies", "words"),
    [
        ({"path": f"../../../{NAME}"}, "not a path inside"),
        ({"path": f"/{NAME}"}, "not a path inside"),
        ({"oid": "../" + describe(NAME, DATA)["oid"][3:]}, "malformed hash"),
        ({"lfs": {"oid": "../" + BLOB[3:]}}, "malformed hash"),
        ({"lfs": {"oid": "*" * 64}}, "gated"),
        ({"size": -1}, "impossible size"),
        ({"size": 2**45}, "larger disk"),
    ],
)
def test_a_bad_listing_downloads_nothing(pull, hub, lies, words):
    hub.files, hub.lies = {NAME: DATA}, lies
    pull(fails=words)
    assert hub.downloads == []


def test_a_bad_commit_writes_nothing(pull, hub, folder):
    hub.commit = "../" + "a" * 37
    pull(fails="no valid commit")
    assert not folder.exists()


@pytest.mark.parametrize("prefix", ["eagle3-", "mtp-", "dflash-", "dspark-"])
def test_a_draft_is_not_taken_for_the_model(pull, hub, prefix):
    draft = prefix + "X-Q8_0.gguf"
    hub.files = {"X-MXFP4.gguf": DATA, "X-BF16.gguf": DATA[::-1], draft: DATA[1:]}
    assert pull().name == "X-MXFP4.gguf"
    hub.files["X-Q8_0.gguf"], hub.commit = DATA[2:], "b" * 40
    assert pull(REPO + ":Q8_0").name == "X-Q8_0.gguf"
    assert pull(REPO, "-hff", draft).read_bytes() == DATA[1:]


def bytes_asked(hub):
    spans = (span.removeprefix("bytes=").split("-") for _, span in hub.downloads)
    return sum(int(last) + 1 - int(first) for first, last in spans)


@pytest.mark.parametrize(
    "fields",
    [
        {"metadata": {"general.architecture": "bert"}},
        {"metadata": {".rope.scaling.type": "longrope"}},
        {"metadata": {"tokenizer.ggml.model": "t5"}},
        {"without": ("blk.1.ffn_up.weight",), "n_shards": 2},
    ],
    ids=["architecture", "key", "tokenizer", "tensor of a shard"],
)
def test_a_gguf_that_cannot_run_is_refused_from_its_header(
    penstock, pull, hub, env, folder, make_model, fields
):
    local = make_model(**fields)
    shards = sorted(local.parent.iterdir()) if "n_shards" in fields else [local]
    hub.files = {shard.name: shard.read_bytes() for shard in shards}
    run = ("run", "--device", "cpu", "-p", "hi", "-m")
    cause = penstock(*run, local).stderr.split(str(local))[1].rstrip()
    for command in [("pull", REPO), (*run, REPO), (*run, REPO, "-hff", local.name)]:
        hub.downloads.clear()
        done = penstock(*command, env=env)
        assert done.returncode == 1 and f"{REPO}/{local.name}{cause}" in done.stderr, done.stderr
        assert f"pull {REPO} -hff '{local.name}'" in done.stderr
        assert bytes_asked(hub) == len(shards) * 128 * 1024 < local.stat().st_size / 2
        assert not folder.exists()
    assert pull(REPO, "-hff", local.name, says=cause).read_bytes() == local.read_bytes()


def test_a_header_is_judged_by_what_the_command_needs(penstock, hub, env, make_model):
    hub.files = {NAME: make_model(without=("blk.1.ffn_up.weight",)).read_bytes()}
    assert penstock("tokenize", "-m", REPO, "-p", "hi", env=env).returncode == 0
    hub.files = {"m-F16.gguf": make_model(metadata={"tokenizer.ggml.model": "t5"}).read_bytes()}
    hub.commit = "b" * 40
    assert penstock("tokenize", "-m", REPO + ":F16", "-p", "hi", env=env).returncode == 1
    done = penstock("bench", "-m", REPO + ":F16", "--device", "cpu", "-p", 4, "-n", 0, env=env)
    assert done.returncode == 0, done.stderr


def test_a_bad_reply_is_not_blamed_on_the_model(penstock, pull, hub, env, make_model):
    hub.files = {NAME: make_model().read_bytes()}
    hub.faults = [lambda handler: handler.reply(200, b"<!DOCTYPE html>")]
    done = penstock("pull", REPO, env=env)
    assert "login page" in done.stderr and "-hff" not in done.stderr
    assert pull().read_bytes() == hub.files[NAME]
    hub.downloads.clear()
    pull()
    assert hub.downloads == []


def busy(code, headers):
    return lambda handler: handler.reply(code, b"busy", headers)


@pytest.mark.parametrize(
    ("code", "headers", "says"),
    [
        (429, {"Retry-After": 1}, "trying again in 1 s"),
        (503, {"Retry-After": 1}, "trying again in 1 s"),
        (429, {"RateLimit": '"resolvers";r=0;t=1'}, "trying again in 1 s"),
        (429, {"Retry-After": formatdate(0, usegmt=True)}, "trying again\n"),
        (429, {"Retry-After": "soon"}, "trying again\n"),
    ],
)
def test_a_busy_hub_is_waited_for(pull, hub, code, headers, says):
    hub.faults = [drop, busy(code, headers)]
    assert pull(says=f"HTTP {code}; {says}").read_bytes() == DATA
    assert [span for _, span in hub.downloads] == [rest(), rest(30_000), rest(30_000)]


def test_a_listing_is_waited_for_too(pull, hub):
    def once(handler):
        hub.answer = None
        busy(429, {"Retry-After": 1})(handler)

    hub.answer = once
    path = pull(says="in 1 s")
    hub.answer = busy(429, {"Retry-After": 3600})
    assert pull(says="may be out of date") == path


def test_a_long_wait_is_refused_or_can_be_interrupted(penstock, pull, hub, env):
    for later in (7200, formatdate(time.time() + 7200, usegmt=True)):
        hub.faults = [busy(429, {"Retry-After": later})]
        pull(fails="wait 120 minutes")
    assert len(hub.downloads) == 2
    hub.faults = [busy(503, {"Retry-After": formatdate(time.time() + 500, usegmt=True)})]
    options = {"env": penstock.environment(env), "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(penstock.command("pull", REPO), **options) as waiting:
        assert "as it asks" in waiting.stderr.readline()
        waiting.send_signal(signal.SIGINT)
        assert waiting.wait(60) == 130
    assert len(hub.downloads) == 3


def test_a_file_comes_in_ranges(penstock, pull, hub, env):
    def send_a_third(handler):
        first = int(handler.headers["Range"].removeprefix("bytes=").split("-")[0])
        handler.headers.replace_header("Range", f"bytes={first}-{first + 39_999}")
        handler.send_file()

    hub.faults = [send_a_third] * 3
    done = penstock("pull", REPO, env=env)
    assert Path(done.stdout.strip()).read_bytes() == DATA and "trying again" not in done.stderr
    assert [span for _, span in hub.downloads] == [rest(), rest(40_000), rest(80_000)]

    size, peeked = 300 << 20, 128 << 10
    header = {"Content-Range": f"bytes 0-{peeked - 1}/{size}"}
    hub.files, hub.lies, hub.commit = {NAME: b"other"}, {"size": size}, "b" * 40
    hub.faults = [lambda handler: handler.reply(206, bytes(peeked), header), busy(404, {})]
    pull(REPO, "-hff", NAME, fails="404")
    assert hub.downloads[-1] == (NAME, f"bytes=0-{(256 << 20) - 1}")


@pytest.mark.parametrize("endings", [("-split-a", "-split-b"), (".part1of2", ".part2of2")])
def test_the_advice_joins_a_file_that_was_cut_up(penstock, hub, env, endings):
    pieces = zip(endings, (DATA[:60_000], DATA[60_000:]), strict=True)
    hub.files = {"config.json": b"{}"} | {NAME + ending: data for ending, data in pieces}
    done = penstock("pull", REPO, env=env)
    assert done.returncode == 1 and hub.downloads == []
    for name, data in hub.files.items():
        (penstock.home / name).write_bytes(data)
    assert penstock.shell(done.stderr.split("`")[3]).returncode == 0
    assert (penstock.home / "model.gguf").read_bytes() == DATA


def test_variables_in_a_path_are_expanded(pull, penstock):
    path = pull(HF_HUB_CACHE="$HOME/${PART}b/$NOT_SET/${", PART="a", NOT_SET=None)
    assert path.parents[3] == penstock.home / "ab/$NOT_SET/${"


def test_the_token_follows_the_environment(pull, hub, tmp_path):
    (tmp_path / "token").write_text("hf_file")
    logins = (f"[oauth-{name}]\nhf_token = hf_{name}\nexpires_at = 1\n" for name in ("ab", "a"))
    (tmp_path / "stored_tokens").write_text("\n".join(logins))
    variables = {}
    for name, value, sent in [
        ("HF_HOME", tmp_path, "Bearer hf_file"),
        ("HUGGING_FACE_HUB_TOKEN", "hf_old", "Bearer hf_old"),
        ("HF_TOKEN", "hf_new", "Bearer hf_new"),
        ("HF_PROFILE", "b", None),
        ("HF_PROFILE", "a", "Bearer hf_a"),
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", None),
    ]:
        hub.tokens.clear()
        variables[name] = value
        pull(**variables)
        assert set(hub.tokens) == {sent}
    hub.answer = busy(401, {})
    pull(fails="while HF_HUB_DISABLE_IMPLICIT_TOKEN is set", **variables)


def test_transformers_offline_yields_to_the_hub_variable(pull, hub):
    pull(fails="without TRANSFORMERS_OFFLINE", TRANSFORMERS_OFFLINE="1")
    assert hub.tokens == []
    pull(TRANSFORMERS_OFFLINE="1", HF_HUB_OFFLINE="0")


def test_a_cache_without_symbolic_links(pull, hub):
    linked = pull()
    hub.commit = "b" * 40
    plain = pull(HF_HUB_DISABLE_SYMLINKS="1")
    assert not plain.is_symlink() and plain.read_bytes() == linked.read_bytes() == DATA
    assert len(hub.downloads) == 1
