"""The dashboard: pages rendered on the server, and a read-only JSON API."""
