import random
from pathlib import Path

import pytest

from cinn_diff.core.errors import CannotJudge
from cinn_diff.formats.config_file import load_config, parse_config
from cinn_diff.github.commit.relevance import assess
from cinn_diff.github.rest.facts import ChangedPaths

VERSION_1 = Path(__file__).parent / "version_1" / "cinn-diff.yml"
CLEAN = VERSION_1.read_text(encoding="utf-8")
EXAMPLES = Path(__file__).parents[2] / "examples"
LENET = "models: [{name: a, builtin: lenet}]"


def parse(text):
    return parse_config(text.encode() if isinstance(text, str) else text, "c.yml")


def one_model(keys, top=""):
    return f"{top}\nmodels:\n  - {{name: a, builtin: lenet, {keys}}}"


def model(keys="", top=""):
    return parse(one_model(keys, top)).models[0]


def test_a_version_1_config_keeps_its_meaning():
    resnet, mine, bert, dlinear, ocr, fused = load_config(VERSION_1).models
    assert (resnet.mode, resnet.amp.level, resnet.dynamic, resnet.noise) == ("train", "O2", True, False)
    assert (resnet.tolerance.rtol, resnet.tolerance.float16.rtol, resnet.timeout.run) == (1e-3, 0.01, 300)
    assert (mine.name, mine.source) == ("模型", ("file", "my models/mine.py"))
    assert mine.options == {"eps": 1e-5, "layers": 2}
    assert (bert.args, bert.env) == (["--steps", "3"], {"OMP_NUM_THREADS": "1"})
    assert dlinear.source == ("graphnet", "samples/DLinear")
    assert (ocr.inputs, ocr.speed.min_relative_speed) == ("export/inputs.npz", 0.9)
    assert (fused.candidate, fused.passes) == ("passes", ["conv2d_bn_fuse_pass"])
    assert [(entry.op, entry.reason) for entry in fused.known_failure] == [
        ("pd_op.batch_norm_", "NHWC folding")
    ]


@pytest.mark.parametrize("suite", ["pr-suite.yml", "release-suite.yml"])
def test_the_shipped_suites_open(suite):
    assert {model.candidate for model in load_config(EXAMPLES / suite).models} - {"frontend"} == {"cinn"}


SAME_AS_CLEAN = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "UTF-16 from Windows": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-le"),
    "quoted numbers": CLEAN.replace("1e-3", '"1e-3"')
    .replace("16, 8", "'16', '8'")
    .replace(": 1\n", ': "1"\n'),
    "decimal": CLEAN.replace("1e-3", "0.001"),
    "no": CLEAN.replace("noise: off", "noise: no"),
    "False": CLEAN.replace("noise: off", "noise: False"),
    "upper case": CLEAN.replace("candidate: cinn", "candidate: CINN").replace("O2", "o2"),
    "document markers": f"---\n{CLEAN}...\n",
    "empty keys": CLEAN + "    env:\n    mode:\nspeed:\ndeny_ops:\n",
    "bare op": CLEAN.replace("pd_op.", ""),
    "list of known failures": CLEAN.replace("failure: {", "failure:\n      - {"),
    "anchors and merge keys": "x-a: &a {mode: train, amp: O1}\n.b: &b {mode: eval, dynamic: true}\n"
    + CLEAN.replace("mode: train, ", "<<: [*a, *b], ").replace("dynamic: true, ", ""),
}


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_a_config_as_people_save_it_equals_the_clean_one(form):
    config = parse(SAME_AS_CLEAN[form])
    assert config == parse(CLEAN)
    assert config.digest == parse(CLEAN).digest


def test_the_digest_follows_what_is_measured():
    assert parse(CLEAN.replace("1e-3", "1e-2")).digest != parse(CLEAN).digest
    assert parse(CLEAN.replace("args:", "mode: eval, args:")).digest != parse(CLEAN).digest
    assert parse(CLEAN.replace("paddle/pir", "elsewhere")).digest == parse(CLEAN).digest


def test_paths_stay_as_written_whatever_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "a b").mkdir()
    (tmp_path / "a b" / "配置.yml").write_text(CLEAN, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    assert load_config(Path("a b/配置.yml")) == parse(CLEAN)


@pytest.mark.parametrize("name", ["50", "1.10", "007", "1e3", "no", "2024-01-02", "12:30", "残差网络"])
def test_a_name_is_the_text_that_was_typed(name):
    assert parse(f"models:\n  - name: {name}\n    builtin: lenet").models[0].name == name


def test_environment_values_are_the_text_that_was_typed():
    found = model("env: {A: 1, B: true, C: off, D: 0.50, E: 010, F: null, G: }").env
    assert found == {"A": "1", "B": "true", "C": "off", "D": "0.50", "E": "010", "F": "null", "G": ""}
    assert {type(value) for value in found.values()} == {str}


def test_quotes_keep_an_option_as_text_only_for_a_file():
    options = "options: {a: '16', b: 1e-3, c: [off, ~, relu]}"
    assert model(options).options == {"a": 16, "b": 1e-3, "c": [False, None, "relu"]}
    assert parse(f"models: [{{name: a, file: a.py, {options}}}]").models[0].options["a"] == "16"


def test_short_forms():
    assert model("deny_ops: 'exp; pd_op.sum,max'").deny_ops == ["exp", "sum", "max"]
    assert model("passes: 'a_pass, b_pass'").passes == ["a_pass", "b_pass"]
    assert model("batch_sizes: 4").batch_sizes == [4]
    assert model("tolerance: 1e-2").tolerance.atol == 1e-2
    assert model("amp: bfloat16").amp.dtype == "bfloat16"
    assert model("amp: on").amp.level == "O1"
    assert model("amp: off", top="amp: O2").amp is None
    assert parse("models: [{name: a, script: a.sh, args: --name 'a b'}]").models[0].args == ["--name", "a b"]


def test_a_models_mappings_merge_over_the_top_levels():
    found = model(
        "tolerance: {rtol: 0.5, float16: {atol: 0.7}}, timeout: {run: 5}, env: {B: 3}, speed: {rounds: 30}",
        top="tolerance: {atol: 0.1, float32: {rtol: 0.2, atol: 0.3}}\ntimeout: 9\nenv: {A: 1, B: 2}\n"
        "speed: {no_recompiles: true}",
    )
    assert found.tolerance.model_dump(exclude_none=True) == {
        "rtol": 0.5,
        "atol": 0.1,
        "float16": {"atol": 0.7},
        "float32": {"atol": 0.3},
    }
    assert (found.timeout.compile, found.timeout.run, found.env) == (9, 5, {"A": "1", "B": "3"})
    assert (found.speed.rounds, found.speed.no_recompiles) == (30, True)


def test_a_model_can_opt_out_of_shared_speed_gates():
    speed = model("speed: off", top="speed: {min_relative_speed: 1}").speed
    assert not speed.enabled and not speed.gates.any


def test_shared_sizes_give_way_to_a_models_own_and_skip_scripts():
    top = "batch_sizes: [1, 2]\ndynamic: true"
    assert model("shapes: [[1, 3], [1, 4]]", top).row_names() == ["a[1x3]", "a[1x4]"]
    assert parse(top + "\nmodels: [{name: a, script: a.sh}]").models[0].row_names() == ["a"]


def test_row_names():
    assert model().row_names() == model("batch_sizes: [4]").row_names() == ["a"]
    assert model("batch_sizes: [16, 8]").row_names() == ["a[batch=16]", "a[batch=8]"]
    assert model("shapes: [[[4, 3], [4]], [[2, 3], []]]").row_names() == ["a[4x3+4]", "a[2x3+scalar]"]
    assert parse("models: [{name: a, graphnet: samples/*}]").models[0].row_names() is None


BOMB = "x-0: &a0 [x, x]\n" + "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
MERGE_BOMB = "x-0: &a0 {}\n" + "".join(
    f"x-{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(20)
)
REFUSALS = [
    ("", "c.yml: it is empty"),
    ("- a", "`key: value` lines"),
    ("version: 1", "c.yml:1: models: the list is empty. Add one"),
    ("seed: 1\nmodels: []", "c.yml:2: models: the list is empty"),
    ("models:", "models: the list is empty"),
    ("models: [lenet]", "models[0]: write `key: value` pairs here, not 'lenet'"),
    ("models: {name: a}", "models: write a list"),
    ("model: []", "model: unknown key. Did you mean `models`?"),
    (f"version: 2\nnew_key: 1\n{LENET}", "version: this cinn-diff reads version 1, not '2'. Upgrade"),
    (f"seed: 1\nseed: 2\n{LENET}", "c.yml:2: duplicate key 'seed', also on line 1"),
    ("models:\n\t- {name: a}", "c.yml:2: YAML does not allow a tab here. Use spaces."),
    ("models: [{name: a\n", "brackets and quotes from line 1 on"),
    ("paths: [**/a]", "starts with * in quotes"),
    ("paths:\n  - !docs/a b", "starts with ! in quotes"),
    ('file: "C:\\models"', "Use forward slashes"),
    ('file: "\\UFFFFFFFF"', "backslash escape"),
    (f"{LENET}\n---\n{LENET}", "Remove the `---`"),
    ("seed: 1\nmode：train\nmodels: []", "full-width"),
    ("seed: 1\nmode: \x07", "c.yml:2: there is a control character"),
    ("seed: 1\nname: 模型".encode("gbk"), "c.yml:2: this is not UTF-8 text"),
    ("a: !!python/object/apply:os.getcwd []", "tags are not supported"),
    (f"```yaml\n{LENET}\n```", "Remove the Markdown fence"),
    ("a: {{ b }}", "a key must be a word"),
    ("a: {<<: b}", "`<<` takes an alias"),
    (f"tolerence: 1\n{LENET}", "c.yml:1: tolerence: unknown key. Did you mean `tolerance`?"),
    (f"rtol: 1\n{LENET}", "rtol: unknown key. It belongs under `tolerance`."),
    (one_model("train"), "c.yml:3: models[0].train (model 'a'): unknown key"),
    (one_model("mode:train"), "Put a space after the colon"),
    (one_model("mode: trian"), "models[0].mode (model 'a'): 'trian' is not a choice. Did you mean `train`?"),
    (one_model("device: xyz"), "Use one of: auto, cpu, gpu."),
    (
        one_model("", "tolerance: {rtol: -1e-3}"),
        "c.yml:1: tolerance.rtol: '-1e-3' is negative. Write 0 or more.",
    ),
    (one_model("tolerance: {atol: .nan}"), "tolerance.atol (model 'a'): '.nan' is not a finite number"),
    (one_model("tolerance: {atol: NaN}"), "'NaN' is not a finite number"),
    (one_model("tolerance: {atol: inf}"), "'inf' is not a finite number"),
    (one_model("tolerance: {rtol: yes}"), "'yes' is not a finite number"),
    (
        one_model("timeout: 10m"),
        "models[0].timeout (model 'a'): '10m' is not a finite number. Write one without",
    ),
    (one_model("noise: maybe"), "neither true nor false"),
    (one_model("seed: 1.5"), "not a whole number"),
    (one_model("env: {'A=1': 2}"), "cannot be an environment variable"),
    (one_model("env: {A: [1]}"), "env.A (model 'a'): write text here"),
    (one_model("known_failure: {reason: x}"), "models[0].known_failure.op (model 'a'): this key is missing"),
    (one_model("known_failure: true"), "known_failure (model 'a'): write `key: value` pairs"),
    ("models: [{builtin: lenet}]", "models[0].name: this key is missing"),
    ("models: [{name: ' ', builtin: lenet}]", "it is empty"),
    (
        "models: [{name: a}]",
        "it has no source. Add one of: builtin, file, script, module, graphnet, saved, ops,",
    ),
    (one_model("file: a.py"), "one source, not builtin and file"),
    ("models: [{name: a, builtin: resnet5O}]", "Did you mean `resnet50`?"),
    (one_model("args: [x]"), "only a script or module model takes it"),
    (one_model("inputs: a.npz"), "only a saved model takes it"),
    (one_model("", "candidate: static"), "candidate (model 'a'): it is the same as the baseline"),
    (one_model("baseline: cinn, candidate: prim"), "cinn cannot be the baseline"),
    (one_model("candidate: passes"), "passes (model 'a'): the passes pipeline needs a list"),
    (one_model("candidate: passes, passes: x, mode: train"), "the passes pipeline cannot train"),
    (one_model("candidate: onednn", "mode: train"), "the onednn pipeline cannot train. Use `mode: eval`."),
    (
        one_model("speed: {no_recompiles: true}", "speed: off"),
        "speed.enabled (model 'a'): a speed gate needs",
    ),
    (one_model("shapes: [[1]], batch_sizes: [1]"), "exclude each other"),
    (one_model("shapes: [4, 3]"), "write a list of shapes"),
    (one_model("shapes: [[-1, 3]]"), "set `dynamic: true`"),
    (one_model("batch_sizes: [0]"), "Write a number above 0"),
    (one_model("batch_sizes: [2, 2]"), "an entry is there twice"),
    (one_model("dynamic: true, batch_sizes: [2]"), "two or more"),
    (one_model("dynamic: true, shapes: [[2], [2, 3]]"), "same number of dimensions"),
    ("models: [{name: a, script: a.sh, batch_sizes: [1]}]", "a script model brings its own inputs"),
    ("models: [{name: a, graphnet: g, shapes: [[1]]}]", "a graphnet model brings its own inputs"),
    (one_model("") + "\n  - {name: a, file: a.py}", "c.yml:4: models[1] (model 'a'): duplicate name"),
    (one_model("batch_sizes: [1, 2]") + "\n  - {name: 'a[batch=1]', file: a.py}", "duplicate name"),
    ("models: [{name: a, graphnet: '*'}, {name: 'a[b]', file: a.py}]", "the name of a glob's row"),
    (BOMB, "too large once its aliases are expanded"),
    (MERGE_BOMB, "too large once its aliases are expanded"),
    (f"x-a: &a {'x' * 20_000}\nb: [{'*a, ' * 500}]", "too large once its aliases are expanded"),
    ("a: &a [*a]", "holds itself"),
    ("a: " + "[" * 40 + "]" * 40, "nested more than 32 deep"),
    ("a:\n " + "- " * 100_000, "nested more than 32 deep"),
    ("#" * (2 << 20), "larger than 1 MiB"),
]


@pytest.mark.parametrize(("text", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_a_wrong_config_names_the_file_the_key_and_the_fix(text, message):
    with pytest.raises(CannotJudge) as refusal:
        parse(text)
    assert str(refusal.value).startswith("c.yml:")
    assert message in str(refusal.value)


def test_a_mistake_at_the_top_level_is_reported_once_and_a_flood_is_cut():
    models = "models:\n" + "".join(f"  - {{name: m{n}, builtin: lenet}}\n" for n in range(30))
    with pytest.raises(CannotJudge) as refusal:
        parse("seed: x\n" + models)
    assert len(str(refusal.value).splitlines()) == 1
    with pytest.raises(CannotJudge, match="and 20 more"):
        parse(models.replace("lenet", "lennet"))


def test_a_missing_file_names_the_way_to_make_one(tmp_path):
    with pytest.raises(CannotJudge, match="cinn-diff init"):
        load_config(tmp_path / "absent.yml")


def test_a_damaged_config_is_opened_or_refused_but_never_a_traceback():
    dice = random.Random(0)
    fragments = [
        "[",
        "]",
        "{}",
        "[]",
        ": ",
        "\n",
        "- ",
        "*a",
        "&a ",
        "~",
        "<<: ",
        "-1",
        "'",
        "\t",
        "",
        "[[1]]",
    ]
    outcomes = set()
    for _ in range(300):
        words = CLEAN.split(" ")
        words[dice.randrange(len(words))] = dice.choice(fragments) + dice.choice(["", ",", "\n"])
        try:
            outcomes.add(type(parse(" ".join(words))).__name__)
        except CannotJudge:
            outcomes.add("refused")
    assert outcomes == {"Config", "refused"}


@pytest.mark.parametrize(
    "written", ["export/inference", "export/inference.json", "export/inference.pdiparams"]
)
def test_every_file_of_a_saved_export_guards_the_label(written):
    changes = ChangedPaths(
        ("ci/export/inference.pdiparams", "ci/export/inference.json", "ci/export/other.json")
    )
    config = parse(f"models: [{{name: m, saved: {written}}}]")
    assert assess(changes, config, "ci/cinn-diff.yml").guarded == changes.paths[:2]
