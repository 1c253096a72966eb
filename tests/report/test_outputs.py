from xml.etree import ElementTree

from cinn_diff.core.results import ModelResult
from cinn_diff.formats.results_file import read_results
from cinn_diff.report.context import ReportContext
from cinn_diff.report.junit import render_junit
from cinn_diff.report.report_files import REPORT_FILES, write_report_folder
from cinn_diff.report.terminal import print_summary
from tests.report.samples import everything, run


def test_junit_has_a_case_for_each_row_with_its_outcome():
    suite = ElementTree.fromstring(render_junit(everything())).find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["8", "3", "1", "1"]
    cases = {case.get("name"): case for case in suite.iter("testcase")}
    assert "pd_op.layer_norm (backward)" in cases["bert"].find("failure").get("message")
    assert "max_first_call" in cases["slow"].find("failure").text
    assert "NHWC folding" in cases["fused"].find("skipped").text
    assert "no build()" in cases["broken"].find("error").text
    assert list(cases["resnet50"]) == []


def test_junit_is_not_green_when_nothing_ran():
    assert ElementTree.fromstring(render_junit(run())).get("errors") == "1"


def test_the_terminal_shows_failures_first_and_ends_with_the_verdict(capsys):
    print_summary(everything(), ReportContext(out="out"))
    output = capsys.readouterr().out
    assert output.index("bert") < output.index("resnet50")
    assert "models/encoder.py:88" in output and "cinn-diff recheck out/bert" in output
    assert output.splitlines()[-1] == "FAIL: 3 of 8 models fail"


def test_the_terminal_reports_one_broken_set_up_once(capsys):
    print_summary(run(*(ModelResult(f"m{n}", "not_compiled", message="Install CINN.") for n in range(4))))
    output = capsys.readouterr().out
    assert output.count("Install CINN.") == 1 and "m0, m1, m2, m3" in output


def test_the_folder_is_complete_even_when_a_users_template_is_broken(tmp_path):
    write_report_folder(everything(), tmp_path, {"report.md.j2": "{{"})
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(REPORT_FILES)
    assert read_results(tmp_path / "results.json") == everything()
    assert "3 of 8 models fail" in (tmp_path / "report.md").read_text(encoding="utf-8")
