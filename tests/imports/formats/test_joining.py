import shutil

from tests.imports.formats.sample_files import NAMES, SAMPLES, read

LAYERS = SAMPLES / "trtexec-profile/layers.json"


def folder_with(tmp_path, logs, profiles):
    for name, sample in zip(logs, ["8-jetson.log", "11-defaults.log"], strict=False):
        shutil.copy(SAMPLES / "trtexec-log" / sample, tmp_path / name)
    for name in profiles:
        shutil.copy(LAYERS, tmp_path / name)
    items, notices = read(tmp_path, **NAMES)
    return [[file.rpartition("/")[2] for file in item.files] for item in items], " ".join(notices)


def test_layers_join_the_run_that_shares_a_word_of_their_name(tmp_path):
    joined, _ = folder_with(tmp_path, ["fp16.log", "int8.log"], ["layers-int8.json"])
    assert joined == [["fp16.log"], ["int8.log", "layers-int8.json"]]


def test_a_shared_letter_joins_nothing(tmp_path):
    joined, notices = folder_with(tmp_path, ["other.log", "plain.log"], ["profile.json"])
    assert joined == [["other.log"], ["plain.log"], ["profile.json"]]
    assert "could belong to 2 runs" in notices


def test_a_second_table_does_not_replace_the_first(tmp_path):
    joined, notices = folder_with(tmp_path, ["run.log"], ["a.json", "b.json"])
    assert joined == [["run.log", "a.json"], ["b.json"]]
    assert "the second for their run" in notices


def test_a_power_log_in_a_folder_of_its_own_does_not_stop_the_rest(tmp_path):
    (tmp_path / "power").mkdir()
    shutil.copy(SAMPLES / "tegrastats/agx-xavier.log", tmp_path / "power")
    shutil.copy(SAMPLES / "trtexec-log/7-two-runs.log", tmp_path)
    items, notices = read(tmp_path, **NAMES)
    assert [item.decoded.document.power_w for item in items] == [None, None]
    assert "Passed over" in notices[-1] and "could belong to 2 runs" in notices[-1]


def test_json_is_read_out_of_a_forum_post(tmp_path):
    (post := tmp_path / "post.txt").write_text(f"Mine:\n```json\n{LAYERS.read_text()}\n```\nSlow?")
    assert read(post, **NAMES)[0][0].result.id == read(LAYERS, **NAMES)[0][0].result.id
