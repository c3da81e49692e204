"""The report in real headless Chromium. Any console message or request, beside the page itself, fails a test."""

import json
import re

import pytest
from playwright.sync_api import expect

from pipeline_programs import mlp_training
from places import SAMPLES
from report_cases import AWKWARD_NAMES, awkward_graph, line_of_tasks, saved
from report_page import LAPTOP, chromium

TRAINING = (SAMPLES / "training_step.json", "--dim", "batch=256")
LENET = SAMPLES / "oneflow" / "lenet_train.plan.pb.gz"


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def opened(browser, cli, tmp_path):
    path, complaints, requests = tmp_path / "report.html", [], []
    page = browser.new_page(viewport=LAPTOP)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.stack))
    page.on("request", lambda request: requests.append(request.url))

    def open_report(*arguments):
        assert cli("report", *arguments, "-o", path).exit_code == 0
        page.goto(path.as_uri())
        page.wait_for_selector("#chart[data-view]", timeout=10_000)
        return page

    yield open_report
    settle(page)
    page.close()
    assert complaints == []
    assert requests == [path.as_uri()]


def settle(page):
    page.evaluate("() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def view(page):
    settle(page)
    return [float(edge) for edge in page.get_attribute("#chart", "data-view").split()]


def picture(page):
    settle(page)
    return page.evaluate("() => document.getElementById('chart').toDataURL()")


def point(page, across, down):
    box = page.locator("#chart").bounding_box()
    return box["x"] + across * box["width"], box["y"] + down * box["height"]


def facts(page):
    names, values = (page.locator(f"#register {tag}").all_inner_texts() for tag in ("dt", "dd"))
    return dict(zip(names, values, strict=True))


def test_it_opens_on_the_peak_that_explain_finds(opened, cli):
    page = opened(LENET)
    [memory, *_] = json.loads(cli("explain", LENET, "--json").stdout)["memories"].values()
    expect(page.locator("#step h3")).to_contain_text("Peak:")
    expect(page.locator("#step > p span").first).to_have_attribute("title", f"{memory['peak']['live_bytes']:,} B")
    sizes = [node.get_attribute("title") for node in page.locator("#step [data-row] > :nth-child(2)").all()]
    assert sizes == [f"{entry['bytes']:,} B" for entry in memory["live"][:60]]
    assert page.locator("#step [data-find] > :first-child").first.get_attribute("title") == next(iter(memory["layers"]))
    assert page.evaluate("() => document.documentElement.scrollWidth") <= LAPTOP["width"]


def test_zoom_and_pan(opened):
    page = opened(*TRAINING)
    whole, before = view(page), picture(page)
    page.mouse.move(*point(page, 0.5, 0.6))
    page.keyboard.down("Control")
    page.mouse.wheel(0, -200)
    page.keyboard.up("Control")
    expect(page.locator("#chart")).not_to_have_attribute("data-view", re.compile("^0 "))
    zoomed = view(page)
    assert zoomed[1] - zoomed[0] < whole[1] * 0.6
    assert picture(page) != before
    page.mouse.down()
    page.mouse.move(*point(page, 0.4, 0.7), steps=3)
    page.mouse.up()
    panned = view(page)
    assert panned[0] > zoomed[0]
    assert panned[2] > zoomed[2]
    assert panned[1] - panned[0] == pytest.approx(zoomed[1] - zoomed[0])
    page.click("#reset")
    assert view(page) == whole


def test_hover_and_click_find_the_register_that_is_drawn_there(opened, tmp_path):
    (tmp_path / "pins.csv").write_text(
        "id,lower,upper,size,offset\nlow,0,1,2048,0\nhigh,0,1,2048,2048\nlate,1,2,4096,0"
    )
    page = opened(tmp_path / "pins.csv")
    for name, across, down in (("low", 0.3, 0.85), ("high", 0.3, 0.4), ("late", 0.8, 0.5)):
        page.mouse.click(*point(page, across, down))
        expect(page.locator("#tip > :first-child")).to_have_text(name)
        expect(page.locator("#register h3")).to_have_text(name)
    expect(page.locator("#tip")).to_contain_text("4.00 KiB (4,096 B)")
    assert facts(page)["bytes before"].split() == ["low", "high"]
    page.mouse.click(*point(page, 0.8, 0.15))
    expect(page.locator("#step h3")).to_have_text("step 1")


def test_search_leads_to_a_registers_story(opened):
    page = opened(*TRAINING)
    page.keyboard.press("/")
    page.keyboard.type("logits")
    expect(page.locator("#registers tbody tr")).to_have_count(2)
    page.keyboard.press("Enter")
    story = facts(page)
    assert (story["shape"], story["writer"], story["in place with"]) == ("float32[256, 10]", "fc2 (step 2)", "d_logits")
    assert story["readers"].splitlines() == ["loss (step 3)", "loss_grad (step 4)"]
    page.keyboard.press("Escape")
    expect(page.locator("#registers tbody tr")).to_have_count(13)
    expect(page.locator("#register")).to_be_empty()


def test_search_looks_in_the_other_memories(opened, tmp_path):
    graph = line_of_tasks([900, 800, 5])
    graph["registers"][2]["memory"] = "host"
    page = opened(saved(tmp_path, graph))
    page.fill("#search", "r2")
    page.keyboard.press("Enter")
    expect(page.locator("#register h3")).to_have_text("r2")
    expect(page.locator(".answer:visible")).to_contain_text("in host")


def test_the_keyboard_alone_is_enough(opened):
    page = opened(*TRAINING)
    page.focus("#chart")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#step h3")).to_have_text("relu_grad (step 7)")
    page.keyboard.press("ArrowUp")
    expect(page.locator("#register h3")).not_to_be_empty()
    page.keyboard.press("+")
    assert view(page)[1] - view(page)[0] == 5.5
    page.keyboard.press("p")
    expect(page.locator("#step h3")).to_have_text("Peak: fc1_grad (step 8)")


def test_the_table_sorts_and_the_graph_chooses_a_step(opened, tmp_path):
    page = opened(saved(tmp_path, line_of_tasks([9, 1000, 20])))
    names = page.locator("#registers tbody td:first-child")
    expect(names).to_have_text(["r1", "r2", "r0"])
    page.click("#registers th:has-text('Size') button")
    expect(names).to_have_text(["r0", "r2", "r1"])
    page.click("#registers th:has-text('Register') button")
    expect(names).to_have_text(["r0", "r1", "r2"])
    page.click("#step-0")
    expect(page.locator("#step h3")).to_have_text("t0 (step 0)")


def test_every_memory_chain_colouring_and_theme_draws(opened):
    page = opened(LENET, "--mode", "blocks")
    pictures = [picture(page)]
    for control, value in (("#colour", "layer"), ("#colour", "kind"), ("#chain", "null")):
        page.select_option(control, value)
        pictures.append(picture(page))
    for control in ("#chain", "#memory"):
        page.select_option(control, index=1)
        pictures.append(picture(page))
    page.emulate_media(color_scheme="dark")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    pictures.append(picture(page))
    assert len(set(pictures)) == len(pictures)


def test_a_baseline_shares_the_scale(opened, tmp_path):
    old = saved(tmp_path, line_of_tasks([10, 20, 5000, 1]), "old.json")
    page = opened(saved(tmp_path, line_of_tasks([10, 90, 30])), "--baseline", old)
    assert view(page) == [0, 4, 0, 5020]
    page.click("#changes [data-find] >> nth=0")
    expect(page.locator("#register h3")).to_have_text("r1")


def test_names_stay_text(opened, tmp_path):
    page = opened(saved(tmp_path, awkward_graph()))
    for name in filter(str.isprintable, AWKWARD_NAMES):
        page.fill("#search", name[:100])
        page.keyboard.press("Enter")
        assert page.text_content("#register h3").startswith(name[:100])
        assert page.evaluate("() => document.documentElement.scrollWidth") <= LAPTOP["width"]
    assert page.title() == "graph.json · memplan"
    expect(page.locator("#graph .node")).to_have_count(len(AWKWARD_NAMES))


@pytest.mark.parametrize(("size", "text"), [(2**60 + 1, "1,152,921,504,606,846,977 B"), (0, "0 B")])
def test_extreme_sizes_are_exact(opened, tmp_path, size, text):
    page = opened(saved(tmp_path, line_of_tasks([size])))
    page.click("#registers tbody tr")
    assert text in facts(page)["size"]


@pytest.mark.parametrize(("stages", "microbatches"), [(4, 6), (16, 140)])
def test_a_pipeline_plan_shows_its_schedule_over_each_stages_memory(opened, cli, tmp_path, stages, microbatches):
    plan = tmp_path / "plan.json"
    made = cli("pipeline", saved(tmp_path, mlp_training(stages, stages)), "--microbatches", microbatches, "-o", plan)
    assert made.exit_code == 0
    page = opened(plan)
    rows = page.locator("#schedule .work")
    expect(rows).to_have_count(stages)
    expect(rows.first).to_contain_text(f"{stages} in flight")
    for stage in (1, stages - 1):
        starts = [
            page.locator(f"#schedule {row}").nth(stage).locator(shape).first.bounding_box()
            for row, shape in ((".work", ".F"), (".memory", ".weights"))
        ]
        whole = 3 * (microbatches + stages - 1) + 0.1  # and the optimizer's step
        assert (starts[0]["x"] - starts[1]["x"]) / starts[1]["width"] == pytest.approx(stage / whole, abs=0.002)
    heights = [area.bounding_box()["height"] for area in page.locator("#schedule .memory .activations").all()]
    assert heights[0] > heights[stages // 2] > heights[-1]
    assert page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")


def test_a_tiled_model_draws_its_scratch_and_its_curve(opened):
    page = opened(SAMPLES / "tflite" / "small_cnn.tflite", "--target", "cortex-m4", "--tile")
    expect(page.locator("#legend")).to_contain_text("scratch")
    assert page.locator("#tiling circle").count() == page.locator("#tiling tbody tr").count() > 1
    expect(page.locator("#tiling code").last).to_contain_text("--tile")
