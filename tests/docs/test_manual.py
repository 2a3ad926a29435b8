"""The manual agrees with the code: its links resolve, its commands parse and its examples run."""

import re
import runpy
import shlex
import shutil
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

import pytest
import typer
import yaml
from markdown_it import MarkdownIt

import reelcap
from reelcap.datasets.annotations import read_annotations, registry
from reelcap.eval import rewards
from reelcap.extend import ModelConfig
from reelcap.inference import outputs
from reelcap.training.comparisons.variants import load_set, packaged_sets
from reelcap.training.config.loading import load_recipe, packaged_recipes, parse_overrides

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
STORED = ROOT / "tests/released/format-1"
GENERATE = runpy.run_path(str(ROOT / "docs/generate.py"))
COMMANDS = GENERATE["commands"]()
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@cache
def blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def fences(page, language):
    return [block.content for block in blocks(page) if block.type == "fence" and block.info == language]


def spans(page):
    return [span for block in blocks(page) for span in block.children or ()]


def code_spans(page):
    return [span.content for span in spans(page) if span.type == "code_inline"]


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    found = blocks(page)
    headings = [found[at + 1].content for at, block in enumerate(found) if block.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def shell_lines(page):
    return [line for fence in fences(page, "sh") for line in fence.replace("\\\n", " ").splitlines()]


def split_command(line):
    """Return the reelcap command in a shell line and its arguments, or None if the line runs another program."""
    match = re.search(r"(?:^|-m |^\w+=\S+ )(reelcap .*)", line)
    if not match:
        return None
    words = shlex.split(match[1], comments=True)
    length = 3 if words[1] == "shards" else 2
    return COMMANDS[" ".join(words[:length])], words[length:]


@pytest.fixture
def user_folder(tmp_path, monkeypatch):
    """A working folder with the files that the manual's examples name."""
    shutil.copytree(ROOT / "docs/example", tmp_path, dirs_exist_ok=True)
    shutil.copytree(STORED / "frame-shards", tmp_path / "shards")
    for run in ("run", "nic"):
        shutil.copytree(STORED / "models/frames", tmp_path / run / "model")
    shutil.copy(STORED / "inputs/synthetic-01.mp4", tmp_path / "holiday.mp4")
    shutil.copy(STORED / "inputs/synthetic-00.png", tmp_path / "cat.jpg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def test_generated_pages_are_current():
    for path, text in GENERATE["pages"]().items():
        assert path.read_text() == text, f"{path.name} is out of date: run `make docs`"


def test_a_key_without_a_description_cannot_be_generated():
    class Config(ModelConfig):
        width: int = 8

    with pytest.raises(ValueError, match=r"Config\.width needs"):
        GENERATE["model_rows"](Config)


@pytest.mark.parametrize("name", ["dcrl", "xlsnet", "nic", "cta", "best", "best-small"])
def test_the_reference_has_every_key_of_a_recipe(name):
    listed = code_spans(ROOT / "docs/recipes.md")
    flat = load_recipe(name).flat()
    keys = [key.partition(".")[2] if key.startswith(("xe.", "scst.", "detector.")) else key for key in flat]
    assert [key for key in keys if key not in listed and f"scst.{key}" not in listed] == []


def test_keys_in_running_text_exist():
    listed = set(code_spans(ROOT / "docs/recipes.md")) | set(load_recipe("xlsnet").flat())
    groups = "|".join(["model", *GENERATE["groups"]()])
    not_keys = {"data.fingerprint", "data.encoder", "mlflow.db", "checkpoint.json"}
    for text in (text for page in PAGES for text in code_spans(page)):
        for key in re.findall(rf"(?<![\w./])(?:{groups})\.\w+", text):
            assert key in listed or key in not_keys or key.endswith(".safetensors"), text


def test_every_command_and_option_has_help():
    assert [name for name, command in COMMANDS.items() if not command.help] == []
    assert [(name, one.name) for name, command in COMMANDS.items() for one in command.params if not one.help] == []


@each_page
def test_links_resolve(page):
    for span in spans(page):
        link = span.attrs.get("href") or span.attrs.get("src")
        if link and "://" not in link:
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_readme_links_every_page():
    linked = {ROOT / span.attrs["href"] for span in spans(PAGES[0]) if span.type == "link_open"}
    assert set(PAGES[1:]) <= linked


def test_pages_that_the_source_names_exist():
    folders = ("reelcap", "cluster", "training", "inference", "models", "datasets", "eval", "benchmarks", "docs")
    files = [file for folder in folders for suffix in ("py", "yaml") for file in (ROOT / folder).rglob(f"*.{suffix}")]
    named = {(file.name, name) for file in files for name in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert named and [(file, name) for file, name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "CHANGELOG.md"], ids=lambda page: page.name)
def test_source_files_that_the_manual_names_exist(page):
    text = "\n".join([*shell_lines(page), *code_spans(page)])
    folders = "reelcap|cluster|training|inference|models|datasets|eval|benchmarks|tests"
    names = re.findall(rf"(?<![\w/])(?:{folders})/[\w/]*(?:\.py\b|/(?![\w<]))", text)
    new_files = re.findall(r"Save this as `(.*?)`", page.read_text())
    assert [name for name in names if name not in new_files and not (ROOT / name).exists()] == []


def test_packaged_recipes_and_sets_are_described():
    assert set(packaged_recipes()) <= set(code_spans(ROOT / "docs/training.md"))
    assert set(packaged_sets()) <= set(code_spans(ROOT / "docs/evaluation.md"))


@pytest.mark.parametrize("page", [page for page in PAGES if fences(page, "sh")], ids=lambda page: page.name)
def test_command_lines_parse_and_their_recipes_load(page, user_folder):
    for command, arguments in filter(None, map(split_command, shell_lines(page))):
        given = command.make_context(command.name, arguments).params
        overrides = parse_overrides(given.get("overrides") or [])
        if command.name == "train":
            load_recipe(given["recipe"], overrides, {"start_from": given["start_from"]})
        elif command.name == "compare":
            chosen = load_set(given["variants"], given["recipe"])
            chosen.recipe_of(chosen.trained[0], overrides)


@each_page
def test_commands_and_options_in_running_text_exist(page):
    """Such a mention may leave out required arguments, and an option may stand without its command."""

    def options(*commands):
        return {name for command in commands for one in command.params for name in one.opts + one.secondary_opts}

    of_other_programs = {"--working-dir", "--entrypoint-num-gpus", "--allowed-hosts", "--only", "--"}
    for text in code_spans(page):
        line = "reelcap " + text.removeprefix("reelcap ")
        named = [command for name, command in COMMANDS.items() if f"{line} ".startswith(f"{name} ")]
        assert named or not text.startswith("reelcap ") or "--help" in text, text
        if named or text.startswith("--"):
            used = {word for word in text.split() if word.startswith("--")}
            assert used <= options(*(named or COMMANDS.values())) | of_other_programs, text


def test_a_mistaken_command_line_would_fail():
    command, arguments = split_command("ray job submit -- python -m reelcap shards build a.csv --out b --frame 4")
    with pytest.raises(typer.TyperException, match="--frame"):
        command.make_context(command.name, arguments)


def test_yaml_examples_load(user_folder):
    examples = [fence for page in PAGES for fence in fences(page, "yaml")]
    assert examples
    for example in examples:
        Path("example.yaml").write_text(example)
        load = load_set if "variants" in yaml.safe_load(example) else load_recipe
        load("example.yaml")


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if fences(page, "python")], ids=lambda page: page.name)
def test_python_examples_run(page, user_folder):
    """Those that need Ray, or a run that it trained, are only compiled."""
    for example in fences(page, "python"):
        code = compile(example, page.name, "exec")
        if "reelcap.train(" not in example and "runs:/" not in example:
            exec(code, {"__name__": "example"})


def install_example(monkeypatch, module_name, marker):
    """Make a module of the example in extending.md that holds `marker`, as saving it under that name would."""
    (example,) = (fence for fence in fences(ROOT / "docs/extending.md", "python") if marker in fence)
    module = ModuleType(module_name)
    exec(example, vars(module))
    monkeypatch.setitem(sys.modules, module_name, module)


def test_the_example_reward_scores(monkeypatch):
    install_example(monkeypatch, "reelcap.eval.rewards.variety", "class Variety")
    monkeypatch.setitem(rewards.METRICS, "variety", "variety:Variety")
    reward = rewards.MetricRewards({"v1": ["a dog runs"]}, "en", ["variety"])
    assert reward(["v1", "v1"], ["a dog a dog", "a dog runs"], [True, True]).tolist() == [[2], [3]]


def test_the_example_annotation_format_is_read(monkeypatch, tmp_path):
    install_example(monkeypatch, "reelcap.datasets.annotations.formats.notes", "def read_file")
    monkeypatch.setattr(registry, "FORMATS", (*registry.FORMATS, ".formats.notes"))
    (tmp_path / "a.notes").write_text("cat.jpg: a cat sleeps\n")
    (clip,) = read_annotations([tmp_path / "a.notes"]).clips
    assert (clip.media, clip.captions) == ("cat.jpg", {"en": ["a cat sleeps"]})


@pytest.mark.slow
def test_the_example_output_format_is_written(monkeypatch, user_folder, cli):
    install_example(monkeypatch, "reelcap.inference.outputs.markdown", "MARKDOWN")
    monkeypatch.setitem(outputs.FORMATS, "md", "markdown:MARKDOWN")
    status, _ = cli("caption", "run/model", "cat.jpg", "--out", "captions.md")
    assert status == 0
    assert Path("captions.md").read_text() == f"- cat.jpg: {reelcap.caption('run/model', ['cat.jpg'])[0]}\n"
