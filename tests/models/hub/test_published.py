from pathlib import Path

from reelcap.models.published import is_published


def test_a_missing_model_folder_is_not_looked_up_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs").mkdir()
    names = ["owner/name", "mistyped/model", "runs/missing", "a/b/c"]
    assert [name for name in names if is_published(Path(name))] == ["owner/name"]
