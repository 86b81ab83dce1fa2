"""A warm start, a simulation, a fit and an analysis read one table alike."""

import openpyxl
import pytest

from stimloop import Study, read_trials
from stimloop.analysis.sources import load
from stimloop.cli.parser import parser
from stimloop.daemon.tables.trials import TrialTable
from stimloop.daemon.tables.warm_start import matched, of_table
from stimloop.hil.subjects.observed import observe
from stimloop.hil.subjects.table import Table

STUDY = """
[parameters.current_ua]
values = [500, 1000]
[parameters.frequency_hz]
values = [20, 80]
[response]
kind = "value"
[stimulus]
pulse_width_us = 60
"""
TABLE = """subject,current_ua,frequency_hz,response
Zoë,500,20,1
Zoë,500,80,2
Zoë,1000,20,3
Zoë,1000,80,4.5
"""
RESPONSES = [1, 2, 3, 4.5]


def warm_start(path, study):
    return [response for _, response in read_trials(path, Study.load(study))]


def simulation(path, study):
    table = Table(TrialTable(path, Study.load(study), {}, {}), Study.load(study))
    return [table.truth({"current_ua": ua, "frequency_hz": hz}) for ua in (500, 1000) for hz in (20, 80)]


def fit(path, study):
    table = TrialTable(path, Study.load(study), {}, {})
    return observe(table, Study.load(study), "response", timed=True).means[:, 0].tolist()


def runs(path, *options):
    return load(parser().parse_args(["analyze", "--dir", str(path.parent), str(path), *map(str, options)]))


def analysis(path, study):
    (run,) = runs(path, "--study", study)
    return run.history.responses.tolist()


@pytest.fixture
def write(tmp_path):
    def write(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@pytest.fixture(params=[warm_start, simulation, fit, analysis])
def read(request, write):
    return lambda path: request.param(path, write(STUDY, "study.toml"))


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE + "Zoë,,,0\nZoë,500,20,NA\n",
        TABLE.replace("subject", "origin").replace("Zoë", "manual") + "Sham,500,20,0\n",
        "A pilot\n\n" + TABLE.replace(",", ";").replace(".", ","),
    ],
)
def test_each_takes_the_same_trials(read, write, text):
    assert read(write(text)) == RESPONSES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("1000,20", "1000,"), "line 4: frequency_hz is empty; fill it in"),
        (TABLE + "Mean,1000,80,2.6\n", "line 6: Mean is a summary"),
        (TABLE.replace("current_ua", "current_ma"), "current_ma is in mA"),
        (TABLE.replace("500", "0.5").replace("1000", "1"), "reaches 1 there, and 1000 in the study"),
        (TABLE.replace("response", "respnse"), "line 1: no columns are named response; did you mean respnse"),
    ],
)
def test_each_refuses_in_the_same_words(read, write, text, message):
    with pytest.raises(ValueError, match=message):
        read(write(text))


@pytest.mark.filterwarnings("ignore:the warm start uses 4 of the 5")
@pytest.mark.parametrize("read", [warm_start, simulation, fit], indirect=True)
def test_a_trial_of_another_stimulus_is_left_out(read, write):
    text = TABLE.replace("subject", "pulse_width_us").replace("Zoë", "60") + "90,500,20,99\n"
    assert read(write(text)) == RESPONSES


@pytest.mark.parametrize("delimiter", ";\t|")
@pytest.mark.parametrize("subject", ["Zoë", "1"])  # a table of nothing but numbers is read another way
@pytest.mark.parametrize("thousand", ["1.000", "1,000"])
def test_a_mark_that_may_separate_thousands_is_not_guessed(read, write, delimiter, subject, thousand):
    text = TABLE.replace("Zoë", subject).replace("4.5", "4").replace(",", delimiter).replace("1000", thousand)
    with pytest.raises(ValueError, match=f"line 4, column current_ua: {thousand} may have decimals or"):
        read(write(text))


def test_the_other_numbers_say_which_mark_is_decimal_if_they_agree(read, write):
    text = TABLE.replace(",", ";").replace(";3\n", ";3.000\n")
    assert read(write(text)) == RESPONSES
    with pytest.raises(ValueError, match="3,000 may have"):
        read(write(text.replace("3.000", "3,000").replace(";2\n", ";2,0\n")))


@pytest.mark.parametrize(
    "typed",
    ["current_ua28", "currentua_28", "curent_ua_28", "current_28", "Current 28 (µA)", "current_ua_028"],
)
def test_a_misspelt_electrode_is_not_taken_to_be_off(examples, write, typed):
    path = write(f"current_ua_18,{typed},current_ua_18_sd,response\n0,40,1,7\n0,30,1,6\n10,0,1,1\n")
    with pytest.raises(ValueError, match="did you mean current_ua_28"):
        warm_start(path, examples / "cortex/study.toml")
    with pytest.raises(ValueError, match="did you mean current_ua_28"):
        runs(path)


def test_a_warm_start_says_which_electrodes_it_takes_to_be_off(examples, write):
    study = Study.load(examples / "cortex/study.toml")
    source = of_table(write("current_ua_18,e28,current_ua_total,response\n0,40,40,7\n10,0,10,1\n"), study)
    assert "to be off: 39, such as current_ua_28" in matched(source, study)[1]


@pytest.mark.parametrize(("typed", "meant"), [("pulse_widht_us", "pulse_width_us"), ("subjct", "subject")])
def test_a_misspelt_column_is_not_passed_over(read, write, typed, meant):
    with pytest.raises(ValueError, match=f"{typed} is not known; did you mean {meant}"):
        read(write(TABLE.replace("subject", typed)))
    assert read(write(TABLE.replace("subject", f"{meant}_id"))) == RESPONSES


@pytest.mark.parametrize("label", ["subject", "montage", "session"])
@pytest.mark.parametrize(
    ("one", "other"), [("Anna", "ANNA"), ("Rat 1", "rat_1"), ("1", "1.0"), ("Zoë", "Zoe\u0308")]
)
def test_two_spellings_of_a_name_do_not_make_two_runs(write, label, one, other):
    text = TABLE.replace("subject", label).replace("Zoë", one, 2).replace("Zoë,1000", f"{other},1000")
    with pytest.raises(ValueError, match=f"line 4: {label} is {other} here and {one} above"):
        runs(write(text))
    assert len(runs(write(text.replace(f"{other},1000", "Ben,1000")))) == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["Zoë", "Müller", "José", "Åsa Ø"])
def test_text_as_excel_saves_it_on_windows(write, encoding, name):
    text = TABLE.replace("current_ua", "Current (µA)").replace("Zoë", name).replace("\n", "\r\n")
    (run,) = runs(write(text.replace(",", ";").replace(".", ","), encoding=encoding))
    assert (run.subject, run.history.responses.tolist()) == (name, RESPONSES)
    assert run.space.names == ["current_ua", "frequency_hz"]


def test_utf_8_is_never_taken_for_another_encoding(write):
    assert runs(write(TABLE.replace("Zoë", "Δ")))[0].subject == "Δ"


def test_a_workbook_is_read_from_its_first_sheet(read, tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "table.xlsx"
    for row in ["A pilot"], [], ["Subject", "Current (µA)", "Frequency (Hz)", "Response", "Note"]:
        book.active.append(row)
    for row in (500, 20, 1, "two\nlines"), (500, 80, 2), (1000, 20, 3.0), (1000, 80, 4.5), (500, 20, "#N/A"):
        book.active.append(["Zoë", *row])
    book.create_sheet("Notes").append(["Nothing to read"])
    book.save(path)
    assert read(path) == RESPONSES
    book.active["D6"] = "#DIV/0!"
    book.save(path)
    with pytest.raises(ValueError, match="line 6, column response: '#DIV/0!' is not a plain number"):
        read(path)
    book.move_sheet("Notes", -1)
    book.save(path)
    with pytest.raises(ValueError, match="only the first sheet is read"):
        read(path)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ValueError, match="this workbook cannot be read"):
        read(path)


def test_a_file_that_is_no_table_is_named(read, tmp_path):
    (path := tmp_path / "old.xls").write_bytes(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(range(256)))
    with pytest.raises(ValueError, match="save it as CSV"):
        read(path)
