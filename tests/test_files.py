"""Study files, rig files and tables, as people really write them."""

import json
import re

import pytest

from stimloop import Optimizer, Study
from stimloop.daemon.study.stimulus import trains_of
from stimloop.daemon.tables.trials import TrialTable
from stimloop.hil.subjects.table import Table
from stimloop.safety.rig import Rig
from stimloop.service import settings

SMALL = '[parameters.width_us]\nvalues = [100, 200]\n[response]\nkind = "value"\n'
TABLE = "width_us,size_uV,note\n100,1.5,a\n100,2.5,b\n200,7.25,c\n"


@pytest.fixture
def write(tmp_path):
    def write(text, name="file", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def table_of(path, study):
    return Table(TrialTable(path, study, {"response": "size_uV"}, {}), study)


def test_the_studies_in_the_manual_load(examples, write):
    blocks = re.findall(
        r"```toml\n(.*?)```", (examples.parent / "docs/reference/study.md").read_text(), re.DOTALL
    )
    studies = [Study.load(write(block)) for block in blocks if "[response]" in block]
    assert [study.response.kind for study in studies] == ["rating", "value", "preference"]
    assert len(Optimizer(studies[0]).ask().params["current_ua"]) == 4
    assert Optimizer(studies[1]).ask().params["current_ua"] <= 700
    assert [set(each) for each in Optimizer(studies[2]).ask().pair] == [{"frequency_hz", "phase_deg"}] * 2


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        (
            "study",
            "max_total",
            "max_totl",
            "[parameters.current_ua] max_totl is not a known key; did you mean max_total?",
        ),
        ("study", "[response]", "[Response]", "did you mean response?"),
        ("study", '"rating"', '"Rating"', "did you mean rating?"),
        ("study", "high = 50", "high = 0,5", "decimal point"),
        ("study", "high = 50", 'high = "50"', "[parameters.current_ua.high] Expected a number"),
        ("study", "high = 50", "high = nan", "not a finite number"),
        ("study", "low = 0\nhigh = 50", "low = 13\nhigh = 50", "max_total = 500"),
        ("study", "step = 1", "step = 1e-9", "use a larger step"),
        ("study", "18, 28,", "18, 18,", "repeated entry"),
        ("study", "[pacing]", "x = " + "[" * 5000, "nested"),
        ("study", "[pacing]", "[" + "a." * 5000 + "a]", "nested"),
        ("study", "[pacing]", '["at line 999"]\n' * 2, "twice"),
        ("study", "[pacing]", "#" * 300_000, "larger than"),
        (
            "rig",
            "max_current_ua",
            "max_current_ma",
            "[maps.utah] max_current_ma is not a known key; did you mean max_current_ua?",
        ),
        ("rig", "recent_s", "recnt_s", "did you mean recent_s?"),
        ("rig", "max_current_ua = 50", 'max_current_ua = "inf"', "max_current_ua"),
        ("rig", "max_current_ua = 50", "max_current_ua = -1", "max_current_ua"),
    ],
    ids=lambda value: value[:20],
)
def test_a_slip_is_refused_with_its_place_and_cause(examples, write, name, old, new, words):
    path = write((examples / f"cortex/{name}.toml").read_text().replace(old, new))
    with pytest.raises(ValueError, match=re.escape(words)) as refusal:
        settings.load(path, Study if name == "study" else Rig)
    assert str(refusal.value).startswith(str(path))


def test_a_rig_file_without_any_one_limit_is_refused(examples, write):
    text = (examples / "cortex/rig.toml").read_text()
    lines = re.findall(r"(?m)^(\w+)( = \d.*\n)", text)
    assert len(lines) > 30
    for key, rest in lines:
        if key in ("start_current_ua", "step_current_ua"):  # they then follow from the charges
            continue
        with pytest.raises(ValueError, match=key):
            settings.load(write(text.replace(f"\n{key}{rest}", "\n", 1)), Rig)


def test_a_file_from_windows_reads_the_same_or_says_why_not(write):
    assert Study.load(write(SMALL.replace("\n", "\r\n"), encoding="utf-8-sig")) == Study.load(write(SMALL))
    with pytest.raises(ValueError, match="save it as UTF-8"):
        Study.load(write(SMALL, encoding="utf-16"))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("parameters.current_ua", "parameters.current_ma", "did you mean current_ua?"),
        ("frequency_hz = 300", "", "needs frequency_hz"),
        ("pulse_count = 50", "pulse_count = 50\ntrain_duration_ms = 100", "not both"),
        ("pulse_count = 50", "train_duration_ms = 3.333333333333333", "holds no pulse"),
    ],
)
def test_a_study_must_describe_one_whole_stimulus_to_run_live(examples, write, old, new, words):
    study = Study.load(write((examples / "cortex/study.toml").read_text().replace(old, new)))
    with pytest.raises(ValueError, match=re.escape(words)):
        trains_of(study)


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", ";").replace(".", ",").replace("7,25", "7,250"),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", ", ").upper(),
        "Rat 5, second map\n\n" + TABLE.replace("\n", "\n,,\n"),
        TABLE.replace("size_uV", "Size (µV)"),
        TABLE + TABLE + "200,,lost\n300,99,unsearched\n",
    ],
)
def test_a_table_as_people_save_it(write, text):
    table = table_of(write(text, "table"), Study.load(write(SMALL)))
    assert [table.truth({"width_us": us}) for us in (100, 200)] == [2.0, 7.25]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TABLE.replace("7.25", '"7,250"'), "line 4, column size_uV: 7,250 may have"),
        (TABLE.replace(",", ";").replace(".", ",").replace("7,25", "7.250"), "7.250 may have"),
        (TABLE.replace("7.25", "7,25"), "line 4: 4 cells under 3 headings"),
        (TABLE.replace("7.25", "7 mV"), "not a plain number"),
        (TABLE.replace("200,", "300,"), "no response for width_us = 200"),
        (TABLE.replace("width_us", "width_ms"), "no columns are named width_us; did you mean width_ms?"),
        (TABLE.replace("note", "size_uv"), "2 columns"),
        ("", "no columns"),
    ],
)
def test_an_unclear_table_is_refused(write, text, words):
    with pytest.raises(ValueError, match=re.escape(words)):
        table_of(write(text, "table"), Study.load(write(SMALL)))


def test_check_names_the_binding_limit_and_a_conflict_with_the_climb(cli, examples, write):
    study = write('strategy = "bophos"\n' + (examples / "cortex/study.toml").read_text())
    rig = (examples / "cortex/rig.toml").read_text()
    assert "permits 100.0%" in cli("check", study, write(rig, "rig")).stdout
    narrow = write(rig.replace("max_phase_charge_nc = 8.5", "max_phase_charge_nc = 4"), "rig")
    fit = json.loads(cli("check", study, narrow, "--json").stdout)["rig"]
    assert fit["ranges"] == {"current_ua": [0, 23]}
    assert fit["binding"] == {"max_phase_charge_nc = 4": pytest.approx(1 - fit["permitted_share"])}
    assert any("conflicts with the step limit" in note for note in fit["notes"])
    slow = write(rig.replace("max_frequency_hz = 300", "max_frequency_hz = 200"), "rig")
    assert "max_frequency_hz = 200" in cli("check", study, slow, check=False).stderr
