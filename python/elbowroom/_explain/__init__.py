"""Reads traces and snapshots, and presents them. `elbowroom run` imports none of this."""
