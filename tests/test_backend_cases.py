import random

from backend_cases import all_cases, plain_runtime_passes, trace_problem

SAMPLE = 400
CONTROL_FLOW_AND_CONTAINERS = ("if", "loop", "scan", "sequence", "optional")


def test_a_seeded_sample_of_onnxs_own_cases():
    cases = all_cases()
    chosen = random.Random(0).sample(cases, SAMPLE)
    chosen += [
        case for case in cases if case.name.split("_")[1].startswith(CONTROL_FLOW_AND_CONTAINERS)
    ]
    runnable = list(filter(plain_runtime_passes, chosen))
    assert len(runnable) > SAMPLE / 2
    assert {case.name: problem for case in runnable if (problem := trace_problem(case))} == {}
