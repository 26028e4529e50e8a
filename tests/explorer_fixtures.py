"""A synthetic sweep for the front explorer, and the checks that its page must pass wherever it is shown."""

import shlex

from fake_sweep import add_trial, make_sweep_state
from playwright.sync_api import expect
from support import HTML_NAME

from funnel.sweep.cli import main
from funnel.sweep.state import paths
from funnel.sweep.state.records import TrainingResult, Trial

SECRETS = ("smiling?", "</script>")


def make_explorer_sweep(directory):
    """Return a sweep with two threats and two secrets. Trial 4 is inconclusive, 5 is partly audited, and 6 failed."""
    threats = {"expected": {}, HTML_NAME: {"eve_snr_db": 25}}
    state = make_sweep_state(directory, SECRETS, threats=threats, trials=8)
    for ssim, bits in [(0.97, 1.7), (0.9, 0.8), (0.7, 0.3), (0.5, 0.1)]:
        add_trial(state, ssim, {"expected": (bits / 2, bits), HTML_NAME: (bits, bits + 0.2)})
    add_trial(state, 0.8, 0.0, conclusive=False)
    add_trial(state, 0.6, 0.6, full=False)
    params = {"secret_weights.smiling?": 2.0}
    trial = Trial(number=6, origin="search", params=params, recipe=state.spec.build_trial_config(params), start=None)
    state.write_record(paths.get_trial_key(6), trial)
    state.write_record(paths.get_result_key(6), TrainingResult(failure="KeyError: 'gain'"))
    return state


def get_center(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def drive_explorer(page, frame, directory, capsys):
    """Use the explorer of `make_explorer_sweep`, which is in `frame` of `page`."""

    def get_point(number):
        return frame.locator(f'[data-trial="{number}"] circle')

    expect(frame.locator("#status")).to_contain_text("1 pending, 6 trained, 1 failed; audits: ")
    expect(frame.locator("#problems")).to_have_text("trial 6 failed: KeyError: 'gain'")
    expect(frame.locator("#pick h2")).to_contain_text("the knee")
    for label in ("Leakage in bits", "Bob's SSIM"):
        expect(frame.locator("svg").get_by_text(label)).to_be_in_viewport(ratio=1)
    for number in (0, 3):
        get_point(number).hover()
        expect(frame.locator("#tooltip")).to_contain_text(f"trial {number}: ")
        expect(frame.locator("#tooltip")).to_be_in_viewport(ratio=1)

    page.mouse.move(*get_center(frame.locator("#bits-limit rect")))
    page.mouse.down()
    page.mouse.move(*get_center(get_point(1)), steps=3)  # its interval extends beyond the point
    page.mouse.up()
    expect(frame.locator("#pick h2")).to_have_text("Pick: trial 2")
    expect(frame.locator("#pick")).to_contain_text("Not confirmed")
    expect(frame.locator("#pick")).to_contain_text(f"Not trial 1: </script> under {HTML_NAME}: up to 1.020 bits")
    expect(frame.locator("#pick")).to_contain_text("Not trial 4: smiling? under expected: the audit is inconclusive")
    frame.locator("#view").select_option(index=1)
    frame.locator("#secret").select_option("smiling?")
    expect(frame.locator("#pick h2")).to_have_text("Pick: trial 0")
    _, name, _, *options = shlex.split(frame.locator("#pick pre").inner_text())
    assert main([name, str(directory), *options, "--no-confirm"]) == 0
    assert capsys.readouterr().out.startswith("trial 0:")

    get_point(5).click()
    expect(frame.locator("#details")).to_contain_text("it has not had the full audit")
    expect(frame.locator("#details")).to_contain_text("--trial 5 --threat=expected")
