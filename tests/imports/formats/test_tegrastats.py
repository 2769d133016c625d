import pytest

from benchmarks_site.imports.formats.base import Draft, Source
from benchmarks_site.imports.formats.tegrastats import read as read_power
from benchmarks_site.imports.tables.text import BadFileError
from tests.imports.formats.sample_files import (
    NAMES,
    REAL,
    SAMPLES,
    assert_matches_expected,
    documents,
    needs_real_files,
)

STAMPED = (SAMPLES / "tegrastats/xavier-nx.log").read_text()
UNSTAMPED = (SAMPLES / "tegrastats/agx-xavier.log").read_text()
JETSON = (SAMPLES / "trtexec-log/8-jetson.log").read_text()
TWO_RUNS = (SAMPLES / "trtexec-log/7-two-runs.log").read_text()
NO_CLOCK = SAMPLES / "onnxruntime-perf/early-concurrent.txt"
START = "RAM 1/2MB (lfb 1x4MB) CPU [1%@9] "


@pytest.fixture
def together(tmp_path):
    def together(**texts):
        for name, text in texts.items():
            (tmp_path / f"{name}.log").write_text(text)
        return documents(tmp_path, **NAMES)

    return together


@pytest.mark.parametrize(
    ("rails", "power_w", "scope"),
    [
        ("POM_5V_IN 4100/900 POM_5V_GPU 1500/10", 4.1, "board"),
        ("VDD_SYS_GPU 900/900 VDD_IN 6500/6000 VDD_SYS_CPU 700/700", 6.5, "board"),
        ("GPU 9/9 CPU 1/1 SOC 3/3 CV 0/0 VDDRQ 2/2 SYS5V 5/5", 0.02, "board"),
        (
            "VDD_GPU_SOC 9000mW/1mW VDD_CPU_CV 2000mW/1mW VIN_SYS_5V0 4000mW/1mW "
            "VDDQ_VDD2_1V8AO 700mW/1mW",
            15,
            "board",
        ),
        ("VDD_GPU 9mW/9mW/9mW VIN_SYS_5V0 5mW/5mW/5mW VIN 41000mW/9mW/9mW", 41, "system"),
        ("vdd_in\t7,5 W/7 W", 7.5, "board"),
    ],
)
def test_each_board_s_rails_are_counted_once(together, rails, power_w, scope):
    (result,) = together(run=NO_CLOCK.read_text(), power=START + rails)
    assert (result.power_w, result.power_scope) == (power_w, scope)
    assert any("may hold idle time" in note for note in result.notes)


def test_only_the_samples_within_a_run_count(together):
    other_day = JETSON.replace("06/07/2023", "06/08/2023")
    watched, other = together(run=JETSON + other_day, power=STAMPED)
    assert (watched.power_w, other.power_w) == (12, None)
    assert "The power rests on only 2 samples." in watched.warnings


def test_clocks_that_disagree_give_the_whole_log_with_a_warning(together):
    (result,) = together(run=JETSON, power=STAMPED.replace(" 14:", " 16:"))
    assert result.power_w == 8
    assert any("No sample of the power log is stamped within" in w for w in result.warnings)


def test_power_pasted_under_a_log_is_read(together):
    assert together(run=JETSON + STAMPED)[0].power_w == 12


def test_with_no_timestamps_a_file_s_name_can_tell_the_run(together):
    results = together(fp16=JETSON, fp32=JETSON, fp32_power=UNSTAMPED)
    assert [result.power_w for result in results] == [None, 18]


def test_power_that_could_be_any_run_s_is_refused(together):
    with pytest.raises(BadFileError, match=r"could belong to 2 runs.*with its own run alone"):
        together(run=TWO_RUNS, power=UNSTAMPED)


def test_power_alone_is_refused_and_an_estimate_takes_none(together):
    with pytest.raises(BadFileError, match="Import it together with the log of the run"):
        together(power=STAMPED)
    (power,) = read_power(Source("power.log", STAMPED))
    with pytest.raises(BadFileError, match="no run here can take it"):
        power.apply([Draft("guess", {}, origin="estimated")], {})


def test_a_line_cut_short_is_left_out(together):
    cut = UNSTAMPED[: UNSTAMPED.rindex("SYS5V 25") + len("SYS5V 25")]
    assert together(run=JETSON, power=cut)[0].power_w == 17


def test_a_log_with_no_rails_or_of_two_boards_says_so(together, tmp_path):
    with pytest.raises(BadFileError, match="Run tegrastats with sudo"):
        together(power=START)
    with pytest.raises(BadFileError, match="line 5: the power was on VDD_IN, but is here on GPU"):
        together(power=STAMPED + UNSTAMPED)


@needs_real_files
@pytest.mark.parametrize("name", ["nano", "xavier-nx", "orin-8gb-two-lines"])
def test_real_logs(name):
    file = f"tool-output/tegrastats/{name}.log"
    (result,) = documents(NO_CLOCK, REAL / file, **NAMES)
    rail = result.environment["power_rails"]
    found = {
        f"samples with {rail}": result.environment["power_samples"],
        f"first {rail}": result.environment["power_first_w"] * 1000,
        f"mean of current {rail} (computed)": result.power_w * 1000,
    }
    assert_matches_expected(file, found)
