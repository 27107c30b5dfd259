"""`python -m hushgram_server` is the `hushgram` command."""

from hushgram_server.cli import main

if __name__ == "__main__":
    main(prog_name="hushgram")
