"""The report, opened as a file in real Chromium and Firefox. Any console message or other request fails a test."""

import json
import os
import re

import pytest
from playwright.sync_api import expect

import memplan
from browsers import BROWSERS, script, tab_in
from drawn_plans import LENET, NAMES, PADDLE_LENET, SMALL_CNN, drawn_plan, tight_capacity, unsafe_plan
from memplan.api.explaining import explanation_lines
from memplan.model.wording import Names
from memplan.util.units import format_size
from memplan_viz.text.labels import label
from mixed_seeds import mixed_plan
from pipeline_programs import mlp_training
from places import SAMPLES
from report_cases import AWKWARD_NAMES, awkward_graph, line_of_tasks, saved
from report_page import LAPTOP

TRAINING = (SAMPLES / "training_step.json", "--dim", "batch=256")
STEP = re.compile(r"(.*?)( \(position \d+\))?")
PHONE = {"width": 400, "height": 760}


@pytest.fixture(scope="module", params=BROWSERS)
def tab(request):
    with tab_in(request.param) as page:
        yield page


@pytest.fixture(scope="module")
def pages():
    """By test, so that each is made once for both browsers."""
    return {}


@pytest.fixture
def opened(tab, pages, cli, tmp_path, request):
    """Opens the report for a command's arguments, or for a plan and the library's options."""
    path, complaints, requests = tmp_path / "report.html", [], []
    listeners = {
        "console": lambda message: complaints.append(message.text),
        "pageerror": lambda error: complaints.append(error.stack or error.message),
        "request": lambda sent: requests.append(sent.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_report(model, *arguments, status=0, **options):
        if (key := re.sub("|".join(BROWSERS), "", request.node.name)) in pages:
            path.write_bytes(pages[key])
        elif isinstance(model, memplan.Plan):
            memplan.report(model, path, **options)
        else:
            assert cli("report", model, *arguments, "-o", path).exit_code == status
        pages[key] = path.read_bytes()
        tab.goto(path.as_uri())
        tab.wait_for_selector("#chart[data-view]", timeout=10_000)
        return tab

    yield open_report
    settle(tab)
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    tab.set_viewport_size(LAPTOP)
    assert complaints == []
    assert set(requests) <= {path.as_uri(), "data:,"}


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
    page = opened(LENET, "--effort", 0.01)
    [memory, *_] = json.loads(cli("explain", LENET, "--effort", 0.01, "--json").stdout)["memories"].values()
    expect(page.locator("#step h3")).to_contain_text("Peak:")
    expect(page.locator("#step > p span").first).to_have_attribute("title", f"{memory['peak']['live_bytes']:,} B")
    sizes = [node.get_attribute("title") for node in page.locator("#step [data-row] > :nth-child(2)").all()]
    assert sizes == [f"{entry['bytes']:,} B" for entry in memory["live"][:60]]
    assert page.locator("#step [data-layer] > :first-child").first.get_attribute("title") == next(
        iter(memory["layers"])
    )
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
    expect(page.locator("#tip")).to_contain_text("4,096 B (4.00 KiB)")
    assert facts(page)["takes bytes from"].split() == ["low", "high"]
    page.mouse.click(*point(page, 0.8, 0.15))
    expect(page.locator("#step h3")).to_have_text("time 1")


def test_search_leads_to_a_registers_story(opened):
    page = opened(*TRAINING)
    page.keyboard.press("/")
    page.keyboard.type("logits")
    expect(page.locator("#registers tbody tr")).to_have_count(2)
    page.keyboard.press("Enter")
    story = facts(page)
    assert (story["shape"], story["written by"], story["overwritten by"]) == (
        "float32[256, 10]",
        "fc2 (position 2)",
        "d_logits",
    )
    assert story["used by"].splitlines() == ["loss (position 3)", "loss_grad (position 4)"]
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
    expect(page.locator("#step h3")).to_have_text("relu_grad (position 7)")
    page.keyboard.press("ArrowUp")
    expect(page.locator("#register h3")).not_to_be_empty()
    page.keyboard.press("+")
    assert view(page)[1] - view(page)[0] == 5.5
    page.keyboard.press("p")
    expect(page.locator("#step h3")).to_have_text("Peak: fc1_grad (position 8)")


def test_the_table_sorts_and_the_graph_chooses_a_step(opened, tmp_path):
    page = opened(saved(tmp_path, line_of_tasks([9, 1000, 20])))
    names = page.locator("#registers tbody td:first-child")
    expect(names).to_have_text(["r1", "r2", "r0"])
    page.click("#registers th:has-text('Size') button")
    expect(names).to_have_text(["r0", "r2", "r1"])
    page.click("#registers th:has-text('Register') button")
    expect(names).to_have_text(["r0", "r1", "r2"])
    page.click("#step-0")
    expect(page.locator("#step h3")).to_have_text("t0 (position 0)")


def test_every_memory_chain_colouring_and_theme_draws(opened):
    page = opened(LENET, "--mode", "blocks", "--effort", 0.01)
    pictures = [picture(page)]
    for control, value in (("#colour", "layer"), ("#colour", "kind"), ("#chain", "null")):
        page.select_option(control, value)
        pictures.append(picture(page))
    for control in ("#chain", "#memory"):
        page.select_option(control, index=1)
        pictures.append(picture(page))
    page.click("#theme")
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
def test_a_pipeline_plan_shows_its_schedule_over_each_stages_memory(opened, stages, microbatches):
    page = opened(memplan.pipeline(mlp_training(stages, stages), microbatches=microbatches, effort=0.01).plan)
    expect(page.locator("#schedule .stage")).to_have_count(stages)
    expect(page.locator("#schedule .memory").first).to_contain_text(f"{stages} in flight")
    boxes = page.eval_on_selector_all(
        "#schedule .curve, #schedule .forward",
        "(all) => all.map((n) => [n.classList[0], ...['x', 'y', 'width', 'height'].map((key) => n.getBBox()[key])])",
    )
    curves = [box[1:] for box in boxes if box[0] == "curve"]
    left, _, width, _ = curves[0]
    rows = sorted({box[2] for box in boxes if box[0] == "forward"})
    for stage in (1, stages - 1):
        start = min(box[1] for box in boxes if box[0] == "forward" and box[2] == rows[stage])
        whole = 3 * (microbatches + stages - 1) + 0.1  # and the optimizer's step
        assert (start - left) / width == pytest.approx(stage / whole, abs=0.002)
    assert page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")


def test_a_tiled_model_draws_its_scratch_its_parts_and_its_curve(opened):
    page = opened(SMALL_CNN, "--target", "cortex-m4", "--tile", "--overlap", "--effort", 0.01)
    expect(page.locator("#legend")).to_contain_text("scratch")
    expect(page.locator("#legend")).to_contain_text("a tensor and its parts")
    assert page.locator("#tiling rect.point").count() == page.locator("#tiling tbody tr").count() > 1
    expect(page.locator("#tiling code").last).to_contain_text("--tile")


READ_MEMORY = script("read_memory.js")


def as_explain_lists(key, items, long_task_names):
    """It shortens long names and long lists."""
    for name in long_task_names if key == "live" else ():
        items = [item.replace(name, label(name)) for item in items]
    if key in ("written by", "used by", "takes bytes from", "leaves bytes to"):
        items = [label(name) + step for name, step in (STEP.fullmatch(item).groups("") for item in items)]
    return ", ".join(items[:8]) + (f" and {len(items) - 8:,} more" if len(items) > 8 else "")


@pytest.mark.parametrize("name", [*NAMES, *range(int(os.environ.get("MEMPLAN_SEEDS", 3)))])
def test_every_figure_is_the_librarys(opened, name):
    plan = drawn_plan(name) if name in NAMES else mixed_plan(name, copies=True)[1]
    page, found = opened(plan, capacity=tight_capacity(plan)), memplan.explain(plan, capacity=tight_capacity(plan))
    registers, [over] = {register.id: register for register in plan.graph.registers}, found.verdict.excess_bytes
    figures = "(all) => all.map((node) => Number(node.title.replace(/\\D/g, '')))"
    verdict = [found.verdict.capacity[over], found.verdict.needed_bytes[over], found.verdict.excess_bytes[over]]
    assert page.eval_on_selector_all("#capacity span[title]", figures) == verdict
    summary = plan.summary
    names = Names(plan.graph)
    long_names = sorted((n for n in map(names.task, plan.graph.tasks) if label(n) != n), key=len, reverse=True)
    tiles = set(page.eval_on_selector_all(".tile:not(#capacity) span[title]", figures))
    expected = {summary.arena_bytes, summary.lower_bound_bytes, summary.unshared_bytes}
    expected |= {summary.arena_bytes - summary.lower_bound_bytes} - {0}
    assert tiles == expected | (
        {plan.runtime.total_bytes, plan.runtime.tail_bytes} if plan.runtime.tail_bytes else set()
    )
    for index, (memory, peak) in enumerate(found.peaks.items()):
        shown = page.evaluate(READ_MEMORY, index)
        assert shown["option"] == f"{memory}: {format_size(peak.arena_bytes)}"
        shares = [peak.data_bytes, peak.padding_bytes, *[peak.other_chains_bytes] * bool(peak.other_chains_bytes)]
        assert shown["answer"] == [f"{size:,} B" for size in (peak.live_bytes, *shares, peak.fragmentation_bytes)]
        assert shown["live"] == [[names.register(live.id), f"{live.bytes:,} B", live.why] for live in peak.live]
        layers = {layer: f"{size:,} B" for layer, size in peak.layers.items()}
        assert dict(shown["layers"]) == ({} if list(layers) == ["(no layer)"] else layers)
        assert all(text == format_size(int(re.sub(r"\D", "", exact))) for exact, text in shown["rounded"])
        assert len(shown["cards"]) == sum(
            one.memory == memory and not registers[one.id].view_of for one in found.lifetimes
        )
        for card in shown["cards"]:
            cells = card.pop("cells")
            register = registers[card.get("id", cells)[0]]
            _name, *lines, _verdict = explanation_lines(found, register, 1)
            told = dict(re.split("  +", line.strip(), maxsplit=1) for line in lines)
            assert {
                key: as_explain_lists(key, items, long_names)
                for key, items in card.items()
                if key not in ("layer", "waits")
            } == told
            assert cells[1] == format_size(register.bytes * register.register_num)
            assert cells[4] == f"{found.lifetime(register.id).offset:,}"


DRAWN_TEXTS = """() => new Promise((done) => {
  const pen = document.getElementById("chart").getContext("2d"), texts = [];
  pen.fillText = (text, x) => pen.textAlign === "right" && texts.push([text, x - pen.measureText(text).width]);
  document.getElementById("zoom-in").click();
  requestAnimationFrame(() => requestAnimationFrame(() => done(texts)));
})"""


def test_zoom_stays_on_a_register_and_its_high_addresses_are_whole_and_distinct(opened, tmp_path):
    high = 146_286_000_128
    rows = [f"low,0,900,{high},0", f"tiny,700,702,4096,{high}", f"top,0,900,{2**33},{high + 4096}"]
    (tmp_path / "high.csv").write_text(
        "\n".join(["id,lower,upper,size,offset", *rows, *(f"s{i},{i},{i + 1},0,0" for i in range(900))])
    )
    page = opened(tmp_path / "high.csv")
    page.fill("#search", "tiny")
    page.keyboard.press("Enter")
    page.click("#to-peak")
    for _ in range(7):
        labels = [(text, left) for text, left in page.evaluate(DRAWN_TEXTS) if text[0].isdigit()][1:]
        x0, x1, y0, y1 = view(page)
        assert x0 < 702 and x1 > 700 and y0 < high + 4096 and y1 > high
        assert len({text for text, _ in labels}) == len(labels) > 3
        assert all(left >= 0 and text.startswith(("136.2", "146,28")) for text, left in labels)


def layered_graph():
    names = ["stem", "out", "out_norm", "twenty", "out.bias"]
    graph = line_of_tasks([50, 5, 900, 800, 700], names, execution="pipelined")
    for task, layer in zip(graph["tasks"], ("model.1", "model.2", "model.2", "model.20", "head.last"), strict=True):
        task["layer"] = layer
    graph["registers"][1]["memory"] = "host"
    return graph


def test_search_covers_every_memory_and_puts_an_exact_match_first(opened, tmp_path):
    page = opened(saved(tmp_path, layered_graph()))
    page.fill("#search", "out")
    expect(page.locator("#matches")).to_have_text("3 found, 2 in other memories")
    for name in ("out", "out_norm", "out.bias", "out"):
        page.keyboard.press("Enter")
        expect(page.locator("#register h3")).to_have_text(name)
    page.fill("#search", "head.la")
    expect(page.locator("#registers tbody td:first-child")).to_have_text(["out.bias"])


def test_a_click_on_a_layer_takes_no_other_that_begins_like_it(opened, tmp_path):
    page = opened(saved(tmp_path, layered_graph()))
    page.click("#registers tbody td >> text=out_norm")
    page.click("#register [data-layer='model.2']")
    expect(page.locator("#registers tbody td:first-child")).to_have_text(["out_norm"])
    expect(page.locator("#matches")).to_have_text("2 found, 1 in other memories")


def test_a_card_opens_its_lists_in_full_and_links_to_its_ctrl_registers(opened):
    graph = line_of_tasks([64] * 24, execution="pipelined")
    for task in graph["tasks"][2:20]:
        task["reads"].append("r0")
    plan = memplan.plan(memplan.load(graph))
    page = opened(plan)
    page.click("#registers tbody td >> text='r0'")
    readers = page.locator("#register dt:text-is('used by') + dd")
    readers.locator("summary").click()
    expect(readers.locator("button")).to_have_count(19)
    ctrl = plan.ctrl_registers[-1]
    page.click(f"#registers tbody td >> text='r{ctrl.target[1:]}'")
    page.locator("#register dt:text-is('waits') + dd button", has_text=f"waits for {ctrl.source} ").first.click()
    expect(page.locator("#step h3")).to_contain_text(f"{ctrl.source} (position")


def test_a_fault_leads_to_its_registers(opened):
    page = opened(unsafe_plan())
    page.click(".alarm >> text=Show r151")
    expect(page.locator("#register h3")).to_have_text("r151")


def test_on_a_phone_the_advice_is_on_the_first_screen_and_nothing_sticks_out(opened, tab):
    tab.set_viewport_size(PHONE)
    page = opened(PADDLE_LENET, "--capacity", "450KiB", "--effort", 0.01, status=1)
    advice = page.locator("#advice")
    expect(advice).to_contain_text("--recompute")
    assert advice.bounding_box()["y"] + advice.bounding_box()["height"] < PHONE["height"] / 2
    assert page.evaluate("() => document.documentElement.scrollWidth") <= PHONE["width"]
    overflowing = "(all) => all.filter((node) => node.scrollWidth > node.clientWidth + 1).map((node) => node.id)"
    assert page.eval_on_selector_all(".card, .tile", overflowing) == []
    assert page.locator("#chart").bounding_box()["width"] > 340


def test_the_keyboard_skips_from_the_chart_to_the_table(opened):
    page = opened(*TRAINING)
    for keys in (["Tab", "Enter"], ["t"]):
        page.focus("#chart")
        for key in keys:
            page.keyboard.press(key)
        assert page.evaluate("() => Boolean(document.activeElement.closest('#registers'))")
