"""Tests of the `inseam` binary against the real LiteRT. The variable INSEAM names the binary."""
