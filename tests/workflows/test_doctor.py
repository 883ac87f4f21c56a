import pytest

from tests.gpu_runner.programs.described import program
from tilewright.workflows import doctor
from tilewright.workflows.project import Project


@pytest.mark.parametrize(("fleet", "status"), [("false", "broken"), ("true", "ok")])
def test_a_program_must_be_where_it_is_timed(tmp_path, monkeypatch, fleet, status):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(doctor, "_has_device", lambda backend: backend == "cpu")
    with program(tmp_path).settings.file.path.open("a") as settings:
        settings.write(f"\n[targets.cpu]\nfleet = {fleet}\n")
    [finding] = doctor._families(Project.open())
    assert finding.status == status
    assert ("./bench is not in" in finding.detail) == (status == "broken")
