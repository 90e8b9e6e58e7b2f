import json

import onnx
import pytest

from onnxfit.cli.main import run


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs the command in a scratch folder. Models among the keywords are saved there as NAME.onnx."""
    monkeypatch.chdir(tmp_path)

    def call(line, **models):
        for name, proto in models.items():
            onnx.save(proto, f"{name}.onnx")
        arguments = line.split() if isinstance(line, str) else line
        status, (out, err) = run(arguments), capsys.readouterr()
        return status, json.loads(out) if "--json" in arguments else out + err

    return call
