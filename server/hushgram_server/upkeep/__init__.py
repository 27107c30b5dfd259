"""What the server does as time passes: close epochs, erase their reports, track, and expire."""
