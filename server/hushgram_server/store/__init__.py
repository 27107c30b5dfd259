"""The store. Its logic is SQL, written once; `sqlite` and `postgres` only connect and lock."""
