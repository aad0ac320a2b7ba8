from sojourn.testing import conformance


@conformance("mm1")
def test_conformance(case):
    case.run()
