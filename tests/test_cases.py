"""The reference values in `cases/`; each case says how its values were obtained."""

import json
from pathlib import Path

import pytest

import sojourn as sj

CASES = [
    pytest.param(case, id=f"{file.stem}/{case['name']}")
    for file in sorted((Path(__file__).parent / "cases").glob("*.json"))
    for case in json.loads(file.read_text())
]


@pytest.mark.parametrize("case", CASES)
def test_case(case):
    def solve():
        return sj.solve(sj.from_dict(case["model"]), **case.get("options", {}))

    if "raises" in case:
        with pytest.raises(getattr(sj, case["raises"])):
            solve()
        return
    result = solve()
    for item in case["expect"]:
        moment = result.at(item["time"]) if "time" in item else result
        value = getattr(moment.of(item.get("station"), item.get("job_class")), item["metric"])
        if "call" in item:
            value = getattr(value, item["call"])(*([item["arg"]] if "arg" in item else []))
        assert value == pytest.approx(float(item["value"]), rel=item.get("rtol", 0), abs=item.get("atol", 0)), item
