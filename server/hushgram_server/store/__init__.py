"""The server's database. Its logic is SQL, written once; `sqlite` and `postgres` connect and lock.

Start at `tables`. Most modules read and write one table, in a transaction that the caller opens.
"""
