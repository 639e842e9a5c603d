"""Syntax, verification and traits of the dialects that we add or extend."""
