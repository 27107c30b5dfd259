"""The instructions that a call runs, to compare the work done for two values."""

import sys


def steps_of(call):
    steps = []

    def trace(frame, event, _):
        if "hushgram_common" in frame.f_code.co_filename:
            frame.f_trace_opcodes = True
            steps.append((frame.f_code.co_name, frame.f_lasti, event))
            return trace
        return None

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        result = call()
    finally:
        sys.settrace(previous)
    return tuple(steps), result
