"""The publisher: from an epoch's tally to a release that is private against readers."""
