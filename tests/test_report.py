import shutil
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pytest
from conftest import SMILES

from gcbm_toolkit import GCBMClassifier

HOSTILE = '</script><script>window.ran=1</script><img src=x onerror=window.ran=1>&"'


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def opened(browser, tmp_path):
    page, faults = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("request", lambda request: request.url.startswith(("file:", "blob:")) or faults.append(request.url))

    def open_report(model, *arguments, **options):
        model.report(tmp_path / "report.html", *arguments, **options)
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_report
    assert not faults and page.evaluate("window.ran") is None
    page.close()


def hostile_model():
    graphs = [make(size) for make in (nx.cycle_graph, nx.path_graph, nx.complete_graph) for size in range(4, 10)]
    for graph in graphs:
        nx.set_node_attributes(graph, HOSTILE, "label")
    return GCBMClassifier("rule", height=1).fit(graphs, np.repeat([HOSTILE, "path", "clique"], 6)), graphs


@pytest.mark.parametrize("preset", ["rule", "gcbm"])
def test_changing_a_score_updates_the_prediction_as_the_model_would(preset, fitted, opened):
    explanation, page = fitted(preset).explain(SMILES), opened(fitted(preset), SMILES)
    field = page.locator("#terms input").first
    concept = field.get_attribute("aria-label").split()[-1]
    assert f"p(toxic) = {explanation.probabilities[0, 1]:.3f}" in page.inner_text("#chances")
    said = set()
    for value in (-40, 0.3, 40):
        field.fill(str(value))
        expected = explanation.what_if({concept: value})
        assert f"p(toxic) = {expected.probabilities[0, 1]:.3f}" in page.inner_text("#chances")
        said.add(page.inner_text("#prediction"))
    assert said == {"safe", "toxic"}
    assert page.locator("#rule svg path").count() and page.locator("article .example svg").count()


def test_hostile_names_stay_text(opened):
    model, graphs = hostile_model()
    page = opened(model, graphs, ids=[HOSTILE] * len(graphs))
    page.wait_for_selector("#picture svg")
    assert page.text_content("#name") == page.text_content("#prediction") == HOSTILE
    assert page.locator("img").count() == 0


def test_thousands_of_graphs_are_searchable_with_a_small_page(fitted, opened):
    page = opened(fitted("rule"), SMILES * 35, ids=[f"cpd-{n}" for n in range(2100)])
    page.fill("#search", "cpd-2099")
    page.click("#list li")
    page.wait_for_selector("#name:has-text('cpd-2099')")
    assert page.inner_text("#prediction") == "safe" and page.locator("*").count() < 3000


def test_a_model_alone_makes_a_report(fitted, opened):
    page = opened(fitted("gcbm-e"))
    assert page.locator("article svg").count() > 2 and "Agreement" in page.inner_text("#trust")


def test_figures_are_well_formed_svg(fitted, cli, assay, tmp_path):
    fitted("rule").save("m.gcbm")
    hostile_model()[0].save("h.gcbm")
    cli("explain", "m.gcbm", "--dataset", assay, "--figures", "figures/m")
    cli("explain", "h.gcbm", "--figures", "figures/h")
    files = list(tmp_path.glob("figures/*/*.svg"))
    assert {file.stem.split("_")[0] for file in files} == {"sankey", "concept", "example", "contributions"}
    for file in files:
        assert not {"script", "img"} & {element.tag.split("}")[1] for element in ElementTree.parse(file).iter()}
