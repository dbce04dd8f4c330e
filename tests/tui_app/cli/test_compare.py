import csv
from pathlib import Path

from tests.support import finished, iteration_line, moetui, moetui_json


def test_differences_and_latest_values_with_secrets_masked():
    script = f"echo '{iteration_line(1)}'"
    one = finished(script, ["env.MODE=a", "env.HF_TOKEN=hunter2hunter2"])
    two = finished(script)
    found = moetui_json("compare", one.id, two.id)
    differences = {difference["key"]: difference["values"] for difference in found["differences"]}
    assert differences.keys() == {"env.MODE", "env.HF_TOKEN"}
    assert differences["env.MODE"] == ["a", None]
    assert found["latest"]["Loss: train"] == [2.5, 2.5]
    assert "hunter2" not in moetui("compare", one.id, two.id).stdout


def test_csv_keeps_names_as_text():
    for name, loss in (("=1+1.log", 3), ("b,c.log", 4)):
        Path(name).write_text(iteration_line(1, loss))
    rows = csv.DictReader(moetui("compare", "--csv", "=1+1.log", "b,c.log").stdout.splitlines())
    assert [(row["job"], row["loss"]) for row in rows] == [("'=1+1.log", "3.0"), ("b,c.log", "4.0")]
