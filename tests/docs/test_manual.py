"""The manual's examples work, and its links lead somewhere."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from modelpress.recipe.json_schema import recipe_schema
from modelpress.recipe.reading import parse

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def blocks(page):
    """Each fenced block's language, file name and text."""
    fence = r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```'
    return re.findall(fence, page.read_text(), re.MULTILINE | re.DOTALL)


@each_page
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_links_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"]({page.relative_to(ROOT)})" not in readme] == []


@pytest.mark.parametrize("page", [p for p in PAGES if p.stem != "plugins"], ids=lambda p: p.stem)
def test_recipe_fragments_have_only_real_stages_and_options(page):
    validator = jsonschema.Draft202012Validator(recipe_schema())
    least = {"name": "a", "model": {"uses": "timm", "name": "a"}, "stages": ["torchscript"]}
    for text in (text for language, _, text in blocks(page) if language == "yaml"):
        fragment = parse(text, page).data
        validator.validate(
            least | ({"stages": fragment} if isinstance(fragment, list) else fragment)
        )


@pytest.mark.parametrize("example", ["metric", "regression", "sixbit"])
def test_the_plugin_page_shows_each_examples_whole_module_and_parts_of_its_recipe(example):
    shown = [
        (language, text, (ROOT / name).read_text())
        for language, name, text in blocks(ROOT / "docs/plugins.md")
        if name.startswith(f"examples/modelpress-{example}/")
    ]
    assert {"python", "yaml"} <= {language for language, _, _ in shown}
    for language, text, file in shown:
        assert text == file if language == "python" else text in file


def train_on_shapes(folder):
    rng, photos, classes = np.random.default_rng(0), [], np.arange(160) % 2
    for number, kind in enumerate(classes):
        photo, (x, y) = Image.new("RGB", (32, 32)), rng.integers(2, 12, 2).tolist()
        draw = ImageDraw.Draw(photo)
        (draw.rectangle if kind else draw.ellipse)([x, y, x + 16, y + 16], fill="orange")
        path = folder / "photos" / ("square" if kind else "circle") / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        photo.save(path)
        photos.append((np.asarray(photo, np.float32).transpose(2, 0, 1) / 255 - 0.5) / 0.25)
    torch.manual_seed(0)
    model, inputs = runpy.run_path(folder / "model.py")["build"](), torch.tensor(np.stack(photos))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for step in range(120):
        optimizer.zero_grad()
        model.train(step < 80)
        torch.nn.functional.cross_entropy(model(inputs), torch.tensor(classes)).backward()
        optimizer.step()
    torch.save({"epoch": 3, "state_dict": model.state_dict()}, folder / "best.pth")


def test_the_tutorial_leads_from_a_checkpoint_to_a_working_build(project):
    steps = [*blocks(ROOT / "docs/your-model.md"), *blocks(ROOT / "docs/cache.md")]
    for _, name, text in steps:
        if name:
            project.write(name, text)
    train_on_shapes(project.folder)
    for line in (
        line for language, _, text in steps if language == "sh" for line in text.splitlines()
    ):
        result = project.deploy(*shlex.split(line)[1:])
        assert result.returncode == 0, result.stdout + result.stderr
    (script,) = [text for language, name, text in steps if language == "python" and not name]
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=project.folder) == b"square\n"
    )
