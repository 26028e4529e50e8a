"""Measures a frozen link: the leakage that newly trained attackers achieve, and the quality of Bob's images."""
