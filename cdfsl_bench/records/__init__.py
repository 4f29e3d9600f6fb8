"""The frozen values that everything else passes around, and their hashes."""
