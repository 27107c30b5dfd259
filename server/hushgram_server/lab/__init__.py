"""Trying hushgram out: a local server, simulations, replays, evaluations and plans."""
