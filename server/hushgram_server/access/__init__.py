"""Who may do what: tokens and their roles, the gate in front of every RPC, and certificates."""
