import json

import pytest
import tiny_speech

from runner import UserError
from runner.tasks.speech_recognition.reader import read_clips

EXPECTED = {"00.wav": "Yes, please.", "01.wav": "NA"}


@pytest.fixture
def read(configure, recorder, tmp_path):
    tiny_speech.write_clips(tmp_path / "train", [2], seconds=0.1)
    tiny_speech.write_clips(tmp_path / "test", [0, 1], seconds=0.1)

    def read_(name, text, *overrides):
        (tmp_path / name).write_text(text)
        found = read_clips(configure(f"data.path={tmp_path}", *overrides).data, 0, recorder)
        return {clip.place[-6:]: clip.label for clip in found.evaluation}

    return read_


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("test/metadata.csv", 'file_name,transcription\n00.wav,"Yes, please."\n01.wav,NA\n'),
        ("test/Metadata.CSV", "Speaker;Text;File Name\na;Yes, please.;./00.WAV\n;;\nb;NA;01\n"),
        ("metadata.tsv", "path\tsentence\ntest\\00.wav\tYes, please.\nC:\\a\\test\\01.wav\tNA\n"),
        (
            "metadata.jsonl",
            "\n".join(json.dumps({"audio": n, "text": t}) for n, t in EXPECTED.items()),
        ),
    ],
)
def test_each_way_to_list_transcripts_gives_the_same(read, name, text):
    assert read(name, text) == EXPECTED


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("metadata.csv", "file_name,text\n07.wav,a\n", "line 2 names 07.wav, which is not a clip"),
        ("metadata.csv", "file_name,text\n00.wav,a\n00.wav,b\n", "second, different transcript"),
        ("metadata.csv", "file_name,said,heard\n00.wav,a,b\n", "Set data.label_column"),
        ("test/00.txt", "Yes, please.", "may hold them"),
    ],
)
def test_an_unclear_list_is_refused(read, name, text, message):
    with pytest.raises(UserError, match=message):
        read(name, text)


def test_without_splits_the_clips_with_transcripts_are_scored(configure, recorder, tmp_path):
    tiny_speech.write_clips(tmp_path, range(12), seconds=0.1)
    (tmp_path / "metadata.csv").write_text("file_name,text\n00.wav,a\n04.wav,b\n")
    found = read_clips(configure(f"data.path={tmp_path}").data, 0, recorder)
    assert ([clip.label for clip in found.evaluation], len(found.train)) == (["a", "b"], 10)


def test_a_hub_set_gives_its_transcripts(configure, recorder, tmp_path):
    for split in ("train", "test"):
        tiny_speech.write_clips(tmp_path / split, [0, 1], seconds=0.1)
        rows = "".join(f'{name},"{text}"\n' for name, text in EXPECTED.items()).replace("NA", "No")
        (tmp_path / split / "metadata.csv").write_text(f"file_name,sentence\n{rows}")
    found = read_clips(configure(f"data.id={tmp_path}").data, 0, recorder)
    assert [clip.label for clip in found.evaluation] == ["Yes, please.", "No"]
    assert found.evaluation[0].read() == (tmp_path / "test/00.wav").read_bytes()
